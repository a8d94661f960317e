"""The limits above which input is rejected. Each exceeds what real data needs."""

MAX_SECONDS = 10_000_000  # in a video; 115 days
MIN_RATE, MAX_RATE = 0.001, 10_000  # frames or steps per second
MAX_PIXELS = 2**26  # in a frame; twice 8K
MAX_SIDE = 2**14  # pixels; x264's maximum
MAX_STEPS = 10_000_000  # in a video; 23 days at five steps per second
MAX_FEATURES = 65_536  # in a step
MAX_CLASSES = 10_000
MAX_LABEL_BYTES = 256 * 2**20  # in a label file

RECONNECT_SECONDS = float("inf")  # by default, reconnection to a live source never times out
ROLL_SECONDS = 3600.0  # the default rotation interval of a live source's output files
