//! How long pods have waited.

use super::*;
use crate::engine::Leadership;
use crate::model::{NamespacedName, PodKey};
use crate::record::{PodEvent, PodIdentity};

/// Pods, and their waits in all and at most.
fn waits(scene: &mut Scene) -> [u32; 3] {
    run(scene, 1);
    let Tally { pods, pod_wait_seconds, longest_wait_seconds, .. } = scene.state().ledger.tally;
    [pods, pod_wait_seconds, longest_wait_seconds].map(|figure| figure as u32)
}

fn watch(scene: &mut Scene, event: PodEvent) {
    scene.engine.pods_read(event, scene.now);
}

fn pend(scene: &mut Scene, name: &str, since: Timestamp) -> PodKey {
    let pod = PodIdentity { name: NamespacedName::new("shop", name), uid: name.into() };
    let key = pod.key();
    watch(scene, PodEvent::Unschedulable { pod, since });
    key
}

#[test]
fn a_pod_that_needs_a_second_scale_up_counts_once_from_when_it_became_unschedulable() {
    let mut scene = fleet();
    let mut offer = scene.everything_for(0..1);
    offer.pods[0].unschedulable_since = Some(scene.now);
    scene.wait(100).answer(offer.clone());
    scene.resize("spot", 6).launch("spot", 2).wait(60).answer(offer);
    scene.resize("spot", 8).launch("spot", 2).wait(59);
    assert_eq!(waits(&mut scene), [1, 219, 219]);
}

#[test]
fn a_wait_ends_when_the_pod_is_bound_and_one_that_nothing_could_host_is_left_out() {
    let mut scene = fleet();
    let began = scene.now;
    watch(&mut scene, PodEvent::Listed(Some([].into())));
    let [web, misfit] = ["web", "misfit"].map(|name| pend(&mut scene, name, began));
    watch(scene.wait(219), PodEvent::Bound(web));
    watch(scene.wait(60), PodEvent::Deleted(misfit));
    assert_eq!((waits(&mut scene), scene.engine.pending().iter().count()), ([1, 219, 219], 0));
}

#[test]
fn each_wait_counts_once_through_a_change_of_leader() {
    let (mut old, mut new) = (fleet(), fleet());
    new.engine.leadership_read(Some(Leadership::Standby { leader: "old".into() }), new.now);
    let began = old.now;
    for replica in [&mut old, &mut new] {
        run(replica, 0);
        let first = pend(replica, "first", began);
        watch(replica.wait(10), PodEvent::Bound(first));
        run(replica.wait(5), 0);
    }
    share(&mut new, &share(&mut old, &SharedLedger::default()));
    // This one is bound while no replica leads.
    let second = pend(&mut new, "second", began);
    watch(new.wait(5), PodEvent::Bound(second));
    run(new.wait(10), 0);
    new.engine.leadership_read(Some(Leadership::Leader), new.now);
    assert_eq!(waits(&mut new), [2, 30, 20]);
}
