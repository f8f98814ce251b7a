import re
import shutil
from pathlib import Path

from podconform.cluster.existing import expect_prebuilt
from podconform.target.file import load_target
from podconform_fixtures.faults.cases import TARGETS

DOCS = Path(__file__).parents[2] / "docs"


def test_the_docs_example_of_a_prebuilt_image_suits_the_tutorials_target(tmp_path):
    examples = [
        text for page in DOCS.glob("*.md") for text in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text())
    ]
    [example] = [text for text in examples if "registry.example/injector" in text]
    shutil.copytree(TARGETS / "sidecar-injector", tmp_path, dirs_exist_ok=True)
    (tmp_path / "staging.yaml").write_text(example)

    images = load_target(tmp_path / "staging.yaml").images

    expect_prebuilt(images)
    assert (images["injector"].repository, images["injector"].tag) == ("registry.example/injector", "1.4.0")
