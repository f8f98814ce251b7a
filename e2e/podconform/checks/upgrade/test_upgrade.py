from podconform import (
    Admission,
    Environment,
    Examples,
    Findings,
    Release,
    Sandbox,
    Target,
    TimedOut,
    Trait,
    Unsupported,
    Variant,
    precondition,
    requires,
    steady_load,
    title_of,
)
from podconform.checks.upgrade.comparison import (
    Footprint,
    essentials,
    expect_mounts,
    mounts_of,
    mounts_twice,
    note_kept,
    rendered,
    replacing_backends,
    starting_from,
    trusted_cas,
)
from podconform.checks.upgrade.earlier_charts import EarlierChart
from podconform.checks.upgrade.registration import beyond_helm, expect_registered_as, make_outdated
from podconform.deploy.cleanup import remove

pytestmark = requires(Trait.INSTALLED)


def test_same_values_keep_the_ca(admission: Admission, release: Release, findings: Findings) -> None:
    """An upgrade with the same values MUST keep the webhook's CA and rules, and MUST miss no pod."""
    before = trusted_cas(release)

    with release.disturbed(), steady_load(admission, findings) as load:
        for _ in range(5):  # one upgrade may be over before it has met enough pods
            release.upgrade()

            after = trusted_cas(release)
            assert after == before, f"the upgrade changed the caBundle from {before} to {after}"
            if load.has_enough:
                break

    expect_registered_as(admission.environment.fresh_registration, release)


@requires(Trait.WEBHOOK)
def test_registration_is_renewed(environment: Environment, release: Release, findings: Findings) -> None:
    """A configuration that Helm does not update SHOULD lose an earlier version's rules in an upgrade."""
    if not (configurations := beyond_helm(release)):
        raise Unsupported("Helm itself updates each configuration")
    if release.bare_pods():
        raise Unsupported("the target has bare pods, which nothing would start again")
    findings.note("The earlier version is simulated: its configuration has one more rule.")
    for configuration in configurations:
        make_outdated(release, configuration)

    with precondition():
        release.upgrade()
        remove(release.api, release.pods(), wait=False)  # as a new image would replace them
        release.wait_until_ready()

    try:
        expect_registered_as(environment.fresh_registration, release)
    except TimedOut as error:
        findings.warn(f"an upgrade keeps the old rules: {error}")


@requires(Trait.CHART)
def test_helm_template(release: Release) -> None:
    """`helm template`, which cannot look into a cluster, MUST render the webhook that an install does."""

    missing = essentials(release.manifest) - essentials(rendered(release))

    assert not missing, f"helm template leaves out {', '.join(sorted(missing))}"


@requires(Variant.EXTRA_MOUNTS)
def test_volumes_follow_the_chart(release: Release, target: Target) -> None:
    """A volume MUST be mounted at both its paths, go with its mounts when removed, and leave all others in place."""
    before = mounts_of(release.pods())

    with release.disturbed():
        release.upgrade(target.variants[Variant.EXTRA_MOUNTS])
        added = mounts_of(release.pods()) - before
        assert mounts_twice(added), f"the upgrade mounted no volume at two paths: {', '.join(map(str, added))}"
        expect_mounts(release, present=before | added)

        release.upgrade()
        expect_mounts(release, present=before, absent=added)


@requires(Variant.DISABLED)
def test_admission_off_and_on(
    environment: Environment, release: Release, sandbox: Sandbox, examples: Examples, findings: Findings
) -> None:
    """Switching admission off MUST leave nothing of it behind, and switching it on again MUST mutate pods."""
    footprint = Footprint(environment.cluster, release, sandbox)

    with release.disturbed():
        release.upgrade(environment.target.variants[Variant.DISABLED])
        assert not release.for_new_pods(), "with admission off, a webhook is still called for pods"
        note_kept(release, findings)
        footprint.expect_only_the_chart()

        release.upgrade()
        Admission(environment, release, sandbox).mutate(examples.pod("plain"))


@requires(Variant.EXTRA_MOUNTS, Trait.WEBHOOK)
def test_new_pods_miss_no_pod(admission: Admission, release: Release, target: Target, findings: Findings) -> None:
    """An upgrade that replaces the webhook's pods, and its rollback, MUST keep the CA and miss no pod."""
    before = trusted_cas(release)

    with release.disturbed(), steady_load(admission, findings), replacing_backends(admission):
        release.upgrade(target.variants[Variant.EXTRA_MOUNTS])
        after = trusted_cas(release)
        assert after == before, f"the upgrade changed the caBundle from {before} to {after}"

        release.rollback()


def test_uninstall(environment: Environment, release: Release, sandbox: Sandbox, findings: Findings) -> None:
    """An uninstall MUST leave no webhook, and nothing else in any namespace that the chart does not mark to be kept."""
    footprint = Footprint(environment.cluster, release, sandbox)
    release.require_hooks("delete")

    environment.uninstall(release)

    kept_webhooks = [title_of(obj) for obj in release.kept if obj.get("webhooks")]
    assert not kept_webhooks, f"the chart keeps {', '.join(kept_webhooks)}, which then calls a webhook that is gone"
    note_kept(release, findings)
    footprint.expect_nothing()


@requires(Variant.DISABLED)
def test_rollback(environment: Environment, sandbox: Sandbox, examples: Examples, findings: Findings) -> None:
    """Rolling back the upgrade that switched admission on MUST leave nothing of it behind."""
    release = environment.install(environment.target.variants[Variant.DISABLED])
    release.upgrade()
    Admission(environment, release, sandbox).mutate(examples.pod("plain"))
    footprint = Footprint(environment.cluster, release, sandbox)

    release.rollback()

    assert not release.for_new_pods(), "after the rollback, a webhook is still called for pods"
    note_kept(release, findings)
    footprint.expect_only_the_chart()


def test_from_earlier_charts(
    environment: Environment, sandbox: Sandbox, examples: Examples, findings: Findings
) -> None:
    """An earlier chart MUST upgrade with no manual step, miss no pod, and leave nothing of its layout."""
    if not environment.target.upgrade_from:
        raise Unsupported("the target names no earlier chart (`upgradeFrom`)")

    for name, chart in environment.target.upgrade_from.items():
        with starting_from(name):
            earlier = EarlierChart(environment, sandbox, findings, name, chart)
            release = earlier.install()
            footprint, old_mounts = Footprint(environment.cluster, release, sandbox), mounts_of(release.manifest)

            earlier.upgrade(release)

            Admission(environment, release, sandbox).mutate(examples.pod("plain"))
            expect_registered_as(environment.fresh_registration, release)
            new_mounts = mounts_of(rendered(release))
            expect_mounts(release, present=new_mounts, absent=old_mounts - new_mounts)
            note_kept(release, findings)
            footprint.expect_only_the_chart()
            earlier.expect_none_missed()
