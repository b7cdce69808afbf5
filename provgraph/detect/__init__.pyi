from .avf import AVF as AVF
from .iforest import IsolationForest as IsolationForest
