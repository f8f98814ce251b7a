"""Overlays with values that people write every day, and that a schema's samples lack."""

from podconform.common.objects import Json
from podconform.pods.generation.hints import IMAGE

# Each is changed by one of: trimming, a shell, YAML, a number's own format, a template, or an encoding.
_TEXTS = [
    " padded ",
    "a\nb\n",
    "${HOME} $HOME",
    "on",
    "null",
    "~",
    "1.10",
    "010",
    "1e3",
    "{{ .a }}",
    "%s",
    "'\"\\",
    "é☃",
]
_BY_NAME = {"httpGet": {"port": "http"}}


def _with(**fields: object) -> Json:
    return {"spec": {"containers": [{"name": "own", "image": IMAGE, **fields}]}}


EVERYDAY: dict[str, Json] = {
    "with probes on a named port": _with(
        ports=[{"name": "http", "containerPort": 18080}],
        **dict.fromkeys(("livenessProbe", "readinessProbe"), _BY_NAME),
        startupProbe={"tcpSocket": {"port": "http"}},
    ),
    "with a repeated argument": _with(command=["run", "-v", "-v"], args=["--set", "a=1", "--set", "b=2"]),
    "with text that a parser may change": _with(
        args=_TEXTS, env=[{"name": f"TEXT_{number}", "value": text} for number, text in enumerate(_TEXTS)]
    )
    | {"metadata": {"annotations": {f"example.com/text-{number}": text for number, text in enumerate(_TEXTS)}}},
    "with fractions and units in its resources": _with(
        resources={"requests": {"cpu": "250m", "memory": "500M"}, "limits": {"cpu": "1500m", "memory": "1536Mi"}}
    ),
    # As text, index 10 sorts before index 2.
    "with twelve more containers": {"spec": {"containers": [{"name": f"own-{n}", "image": IMAGE} for n in range(12)]}},
}
