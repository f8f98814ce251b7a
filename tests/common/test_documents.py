"""Files as people save them, and files past the limits."""

import json

import pytest

from podconform.common.documents import MAX_MANIFEST_BYTES, read_documents, read_items
from podconform.common.errors import CannotTell
from podconform.common.input_text import MAX_BYTES

YAML = "# a comment\nname: café\nitems:\n  - one\n  - two: 2\n"
VALUE = {"name": "café", "items": ["one", {"two": 2}]}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
DEEP_ALIASES = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} {'[' * 50}*a{n - 1}{']' * 50}\n" for n in range(1, 40))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_documents(tmp_path / "file")

    return read


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encodings_and_line_ends(read, encoding, mark, line_end):
    (document,) = read((mark + YAML.replace("\n", line_end)).encode(encoding))
    assert document.value == VALUE
    assert document.line_of(["items", 1, "two"]) == 5


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("", []),
        ("---\n# nothing\n---\na: 1\n---\n---\nb: 2\n...\n", [{"a": 1}, {"b": 2}]),
        ("\ufeffa: 1\n---\n\ufeffb: 2\n", [{"a": 1}, {"b": 2}]),
        ('{\n\t"a":\t1e3,\n\t"b": "\\ud83d\\ude00\\/"\n}', [{"a": 1000, "b": "\U0001f600/"}]),
        ('{"a": 1}\n{"b": [[], {}, ""]}\n', [{"a": 1}, {"b": [[], {}, ""]}]),
        ('\t{"%s"\n:"\x7f\x85 \\"\\\\"}' % ("k" * 2000), [{"k" * 2000: '\x7f\x85 "\\'}]),
        ('{"a": 1}\n---\n{b: 2}', [{"a": 1}, {"b": 2}]),
        ("at: 2030-01-02T03:04:05Z\nday: 2030-01-02", [{"at": "2030-01-02T03:04:05Z", "day": "2030-01-02"}]),
        ("80: =\non: 12:30\nmode: 0644\nalso: 0o644", [{"80": "=", "true": "12:30", "mode": 420, "also": 420}]),
        ("a: &x {k: 1, j: 1}\nb: {<<: *x, k: 2}", [{"a": {"k": 1, "j": 1}, "b": {"k": 2, "j": 1}}]),
    ],
)
def test_values(read, text, values):
    assert [document.value for document in read(text)] == values


def test_lines_of_json(read):
    (document,) = read(json.dumps(VALUE, indent="\t"))
    assert [document.line_of(path) for path in ([], ["name"], ["items", 0], ["items", 1, "two"])] == [1, 2, 4, 6]


def test_an_absent_key_has_the_line_of_its_parent_in_its_own_document(read):
    assert read("a: 1\n---\n" + YAML)[1].line_of(["items", 7, "x"]) == 5


def test_aliases_share_nothing(read):
    value = read("a: &x [1]\nb: *x")[0].value
    value["a"].append(2)
    assert value["b"] == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", "file:3: the key 'a' appears twice"),
        ('{"a": 1,\n"\\u0061": 2}', "file:2: the key 'a' appears twice"),
        ("a:\n\tb: 2", "file:2: not valid YAML or JSON: indent with spaces"),
        ('{"a": 1,\n"b": [}', "file:2: not valid YAML or JSON"),
        ("a: 1\nb: *nowhere", "file:2: not valid YAML"),
        ("a: {{ .Values.a }}", "file:1: a key must be text"),
        ("a: !!python/object/apply:os.getcwd []", "file:1: the YAML tag"),
        ("a: !!int many", "file:1: 'many' is not a valid int"),
        ("a: .inf", "file:1: JSON has no number"),
        ("yes: 1\non: 2", "file:2: the key 'true' appears twice"),
        ("a: {<<: 1}", "file:1: `<<` merges maps only"),
        ("a: é\nb: \x00", "file:2: the control character U+0000"),
        (b"a: 1\nb: caf\xe9", "file:2: this is not UTF-8 text"),
        ("a: &a [*a]", "contains itself"),
        pytest.param("[]" * 200_001, "limit of 200,000", id="long row of JSON"),
        pytest.param(BOMB, "with aliases expanded", id="alias bomb"),
        pytest.param(DEEP_ALIASES, "nested deeper", id="deep through aliases"),
        pytest.param("- " * 100_000, "nest", id="deep block YAML"),
        pytest.param("[" * 100_000, "nest", id="deep JSON"),
        pytest.param("[" * 200 + "]" * 200, "nested deeper", id="deep valid JSON"),
        pytest.param("a: " + "[" * 100_000, "nest", id="deep YAML"),
        pytest.param('{"' + '\\"' * 500_000, "not valid YAML or JSON", id="endless string"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than the limit of 4 MiB", id="large"),
    ],
)
def test_refused_in_one_line(read, content, message):
    with pytest.raises(CannotTell) as error:
        read(content)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def items_of(tmp_path, content):
    (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_items(tmp_path / "file"))


@pytest.mark.parametrize("as_json", [False, True])
def test_a_list_may_be_past_the_limits_of_a_file_if_its_items_are_not(tmp_path, as_json):
    items = [{"id": number, "text": "é" * 50_000} for number in range(60)]
    if as_json:
        text = json.dumps({"items": items, "kind": "List"}, indent="\t", ensure_ascii=False)
    else:
        text = "items:\n" + "".join(f"- id: {item['id']}\n  text: {item['text']}\n" for item in items) + "kind: List"
    assert len(text.encode()) > MAX_BYTES
    *found, rest = items_of(tmp_path, text)
    assert ([each.value for each in found], rest.value) == (items, {"kind": "List"})
    assert found[-1].line_of(["text"]) == (241 if as_json else 121)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(f"items:\n- {{{BOMB.strip().replace(chr(10), ', ')}}}", "limit of 200,000", id="bomb in an item"),
        pytest.param(f"- &a {'x' * 3_000_000}\n" + "- *a\n" * 99, "in anchors and aliases", id="bomb of items"),
        pytest.param("{items: [" * 100, "nested deeper", id="deep lists"),
        pytest.param("kind: Pod\nspec: {}\nkind: Service", "file:3: the key 'kind' appears twice", id="no ---"),
    ],
)
def test_items_that_are_refused(tmp_path, content, message):
    with pytest.raises(CannotTell, match=message):
        items_of(tmp_path, content)


def test_a_file_of_objects_has_a_limit_too(tmp_path):
    with (tmp_path / "file").open("wb") as file:
        file.truncate(MAX_MANIFEST_BYTES + 1)
    with pytest.raises(CannotTell, match="larger than the limit of 64 MiB"):
        next(read_items(tmp_path / "file"))


@pytest.mark.parametrize("name", ["absent", "."])
def test_unreadable_path(tmp_path, name):
    with pytest.raises(CannotTell, match="cannot read"):
        read_documents(tmp_path / name)
