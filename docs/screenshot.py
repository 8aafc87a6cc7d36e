"""Photograph the demo's subtype explorer for the README: `python docs/screenshot.py phevec-demo docs/explorer.png`."""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import phevec

_WIDTH, _MARGIN = 1040, 16
_COLOURS = 128


def screenshot(site: Path, out: Path) -> None:
    """From the first disease's verdict down to its maps."""
    status = phevec.status(site)
    if not (status.manifest.build and status.manifest.build.synthetic and status.index):
        sys.exit(f"{site} is not the demo's site. Run `make demo` first.")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))
        page = browser.new_page(offline=True, viewport={"width": _WIDTH, "height": 2400})
        page.goto(Path(status.index).as_uri())
        page.get_by_role("link", name="Disease subtypes").first.click()
        page.wait_for_selector("[aria-busy=false]", state="attached")
        page.wait_for_selector("[aria-busy=true]", state="detached")
        top, maps = (page.locator(part).first.bounding_box() for part in ("#disease h2", "#disease .columns"))
        assert top
        assert maps
        start = top["y"] + 4
        area = {"x": 0, "y": start, "width": _WIDTH, "height": maps["y"] + maps["height"] + _MARGIN - start}
        image = Image.open(io.BytesIO(page.screenshot(clip=area, full_page=True)))
    image.convert("RGB").quantize(_COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(
        out, optimize=True
    )


if __name__ == "__main__":
    screenshot(*map(Path, sys.argv[1:]))
