const idsOf = (item) => item.dataset.ids.split(" ");

for (const incident of document.querySelectorAll(".incident")) {
  const holder = incident.querySelector(".verdict");
  addVerdictButtons(holder, idsOf(holder));

  const mark = (selector, className, ids) => {
    for (const item of incident.querySelectorAll(selector)) {
      item.classList.toggle(className, idsOf(item).some((id) => ids.includes(id)));
    }
  };
  for (const node of incident.querySelectorAll(".node")) {
    node.addEventListener("mouseenter", () => mark(".line", "near", [node.dataset.id]));
    node.addEventListener("mouseleave", () => mark(".line", "near", []));
    activate(node, () => {
      mark(".node, .timeline tbody tr", "chosen", idsOf(node));
      const timeline = incident.querySelector(".timeline");
      const first = timeline.querySelector(".chosen");
      if (first) timeline.scrollTop = first.offsetTop - 2 * first.offsetHeight;
      showEvidence(node.dataset.id);
    });
  }
}

for (const link of document.querySelectorAll('a[href^="#incident-"]')) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}
showVerdicts();
