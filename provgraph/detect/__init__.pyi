from .adaen import ADAEN as ADAEN
from .avf import AVF as AVF
from .fpof import FPOF as FPOF
from .frequent_rules import FrequentRules as FrequentRules
from .frequent_rules import OutlierDegree as OutlierDegree
from .iforest import IsolationForest as IsolationForest
from .oc3 import OC3 as OC3
from .rare_rules import RareRules as RareRules
