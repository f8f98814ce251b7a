"""Which stand-ins a source gets."""

from types import SimpleNamespace

import pytest

from podconform.cluster.base import Capability
from podconform.common.errors import CannotTell
from podconform.deploy.tls.stand_ins import CERTGEN_SIMULATED, StandIns
from podconform.target.model import Image

CERTGEN = "registry.example/ingress-nginx/kube-webhook-certgen"
JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "create"},
    "spec": {"template": {"spec": {"containers": [{"image": f"{CERTGEN}:v1.6.0@sha256:{'0' * 64}"}]}}},
}
DEFINITION = {"kind": "CustomResourceDefinition", "metadata": {"name": "certificates.cert-manager.io"}}


def stand_ins(*capabilities, images=None):
    added, simulated = {}, []
    environment = SimpleNamespace(
        cluster=SimpleNamespace(capabilities=capabilities),
        target=SimpleNamespace(images=images or {}, manifests=()),
        api=SimpleNamespace(find=lambda *_: None),
        add_images=added.update,
        simulates=simulated.append,
    )
    return StandIns(environment), added, simulated


def test_certgen_gets_a_program_and_the_report_says_so():
    chosen, added, simulated = stand_ins(Capability.DISPOSABLE)

    chosen.provide_for([JOB])

    assert [image.repository for image in added.values()] == [CERTGEN]
    assert simulated == [CERTGEN_SIMULATED]


@pytest.mark.parametrize(
    ("capability", "images"),
    [(Capability.KUBELET, {}), (Capability.DISPOSABLE, {"own": Image(CERTGEN, programs={"entrypoint": ("certgen",)})})],
)
def test_the_real_certgen_runs_where_it_can(capability, images):
    chosen, added, simulated = stand_ins(capability, images=images)

    chosen.provide_for([JOB])

    assert not added
    assert not simulated


def test_the_real_cert_manager_is_installed_where_it_can_run():
    assert not stand_ins(Capability.KUBELET, Capability.DISPOSABLE)[0].replace([DEFINITION])


def test_cert_managers_own_objects_start_no_stand_in():
    chosen, _, simulated = stand_ins(Capability.DISPOSABLE)

    chosen.provide_for([{"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "a"}}, DEFINITION])

    assert not (chosen.cert_manager_runs or simulated)


def test_a_users_cluster_gets_no_cert_manager_stand_in():
    issuer = {"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "own"}}

    with pytest.raises(CannotTell, match="Issuer own needs cert-manager"):
        stand_ins(Capability.KUBELET)[0].provide_for([issuer])
