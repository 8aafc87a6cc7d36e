"""The colours of every figure."""

INK, MUTED, PALE, RULE = "#1c2733", "#5b6875", "#9aa7b4", "#dde3e9"
PALETTE = (
    *("#0b6fb0", "#d55e00", "#009e73", "#b8589a", "#d99a00", "#56b4e9"),
    *("#6a3d9a", "#8c5a2b", "#7a9a01", "#c1272d", "#00797d", "#f08a9b"),
)
"""The first six follow Okabe and Ito, and stay apart for readers who are colour blind."""


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)]


def blend(start: str, end: str, share: float) -> str:
    """The colour that lies `share` of the way from one to the other."""
    ends = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(one + share * (other - one)) for one, other in ends).hex()


def ramp(stops: tuple[str, ...], share: float) -> str:
    """The colour at `share` of a scale that runs through these."""
    place = min(max(share, 0), 1) * (len(stops) - 1)
    before = min(int(place), len(stops) - 2)
    return blend(stops[before], stops[before + 1], place - before)
