from .causal import CausalImputer as CausalImputer
from .em import EMImputer as EMImputer
from .gain import GAINImputer as GAINImputer
from .mice import MICEImputer as MICEImputer
from .simple import LinearImputer as LinearImputer
from .simple import MeanImputer as MeanImputer
