from .comparison import CNN as CNN
from .comparison import MLP as MLP
from .comparison import RNN as RNN
from .comparison import Transformer as Transformer
from .neural import NeuralClassifier as NeuralClassifier
from .residual import ResidualDNN as ResidualDNN
