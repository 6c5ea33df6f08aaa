import pytest
from matplotlib.image import imread

from support.servers import assert_fails, octavo

MARKUP = '我爱你 </script><img src=x onerror="document.title=1"> $x^$ <!--'


def draw(server, output, *options):
    return octavo("attention", MARKUP, "-o", output, "--server", server.address, *options)


def test_the_page_shows_chinese_and_markup_as_text(server, client, page, tmp_path):
    assert draw(server, tmp_path / "maps.html", "--model", "smol", "--layers", 0, 5).returncode == 0
    requests = []
    page.on("request", requests.append)
    page.goto((tmp_path / "maps.html").as_uri())
    assert len(requests) == 1 and page.title() == "Attention of smol"
    assert page.inner_text("#text") == MARKUP and page.locator("img").count() == 0
    names = page.locator(".rows span").all_text_contents()
    assert "".join(names).replace("·", "") == MARKUP.replace(" ", "")

    page.get_by_title("layer 5, head 2").click()
    page.locator(".map canvas").hover(position={"x": 22 * 1.5, "y": 22 * 3.5})
    (expected,) = client.attention(MARKUP, model="smol", layers=[5], heads=[2]).maps
    label, weight = page.locator(".readout").first.inner_text().rsplit(": ", 1)
    assert label == f"{names[3]} → {names[1]}"
    assert float(weight) == pytest.approx(expected.weights[3, 1], abs=1e-3)


def test_the_picture_has_a_panel_for_each_kind(server, tmp_path):
    options = "--model", "tiny-t5", "--target", MARKUP
    assert draw(server, tmp_path / "all.png", *options).returncode == 0
    assert draw(server, tmp_path / "one.PNG", *options, "--kinds", "cross").returncode == 0
    assert imread(tmp_path / "all.png").shape[1] > 2.5 * imread(tmp_path / "one.PNG").shape[1]
    assert_fails(draw(server, tmp_path / "maps.pdf", *options), "must end in .html or .png")
