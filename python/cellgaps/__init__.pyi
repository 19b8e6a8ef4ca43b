from . import plot as plot
from ._native import __version__ as __version__
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .io.read import read as read
from .io.results import load as load
from .simulation.api import simulate as simulate
from .io.write import write as write
