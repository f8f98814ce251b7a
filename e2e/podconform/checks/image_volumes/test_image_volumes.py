from podconform import Admission, AdmissionResult, Capability, Examples, Feature, Json, dig, named, requires
from podconform.engine.running import ending_of, require_image_volume_runtime, unless_held_up

IMAGE = "/spec/volumes/*/image"


def image_source(result: AdmissionResult, volume: str) -> Json:
    return dict(dig(named(result.stored["spec"].get("volumes"), volume), "image", default={}))


@requires(Feature.IMAGE_VOLUMES)
def test_kept_on_mutated_pod(admission: Admission, examples: Examples) -> None:
    """A pod that the webhook mutates MUST keep its image volume."""
    for result in admission.mutate(examples.pod("image-volume")):
        result.assert_intact()
        result.assert_kept(IMAGE, image_source(result, "disk"))


@requires(Feature.IMAGE_VOLUMES)
def test_kept_on_untouched_pod(admission: Admission, examples: Examples) -> None:
    """A pod that the webhook sees and leaves MUST keep its image volume."""
    for result in admission.pass_through(examples.pod("image-volume")):
        result.assert_intact()


@requires(Feature.IMAGE_VOLUMES)
def test_pull_policy_kept(admission: Admission, examples: Examples) -> None:
    """An image volume MUST keep its `pullPolicy`, where the default would be another."""
    for result in admission.mutate(examples.pod("image-volume-pull-policies")):
        policies = [image_source(result, name).get("pullPolicy") for name in ("always", "never", "if-not-present")]

        result.assert_intact()
        result.assert_kept(f"{IMAGE}/pullPolicy", policies == ["Always", "Never", "IfNotPresent"])


@requires(Feature.IMAGE_VOLUMES)
def test_kubevirt_launcher_keeps_its_disks(admission: Admission, examples: Examples) -> None:
    """A KubeVirt launcher pod MUST keep its containerDisk, beside the storage that triggers the webhook."""
    for result in admission.mutate(examples.pod("kubevirt-launcher")):
        result.assert_intact()
        result.assert_kept(IMAGE, image_source(result, "containerdisk"))


@requires(Feature.IMAGE_VOLUMES, Capability.KUBELET, Capability.BUILT_IMAGES)
def test_content_is_mounted(admission: Admission, examples: Examples) -> None:
    """A container of a mutated pod MUST be able to read a file from its image volume."""
    require_image_volume_runtime(admission.sandbox)

    result = admission.run(pod := examples.pod("image-volume"))
    with unless_held_up(admission.sandbox, pod, admission.environment.target.trigger):
        read = ending_of(admission.sandbox, result.stored, "app").get("message")
        assert read == "podconform", f"reading the image volume gave {read!r}\n{result.explanation}"
