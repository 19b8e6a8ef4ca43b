"""Progress bars have moved to `cellgaps.progress`."""

from cellgaps.progress import Advance as Advance
from cellgaps.progress import progress_bar as progress_bar
