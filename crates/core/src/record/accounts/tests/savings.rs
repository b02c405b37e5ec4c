//! Whose saving it is.

use super::*;
use crate::engine::tests::fixtures::request;
use crate::model::CommandLine;
use crate::pick::priorities::Tiers;
use crate::settings::{Commitment, CommitmentUnit};

/// Beside a priority expander that prefers these groups in this order.
fn behind_priorities(order: [&str; 3]) -> Scene {
    let mut scene = Scene::new([
        spot("cheap", "m5.large", "a", 0.03),
        spot("dear", "r5.large", "a", 0.05),
        on_demand("od", 0.1),
    ]);
    scene.engine.autoscaler_read(&CommandLine::new("", ["--expander=grpc,priority"]));
    let tiers = (0..).zip(order).map(|(nth, group)| (-nth, vec![group.into()]));
    scene.engine.priorities_read(Tiers::new(tiers.collect()).unwrap());
    scene
}

/// In cents an hour, by cause.
fn our_share(scene: &mut Scene, group: &str) -> Vec<i64> {
    assert_eq!(scene.wait(60).ask(), [group]);
    scene.resize(group, 2).launch(group, 2).wait(60);
    run(scene, 60).saved_by.each().map(|(_, amount)| cents(amount)).collect()
}

#[test]
fn a_pick_saves_only_what_the_other_expanders_would_not_have() {
    assert_eq!(our_share(&mut behind_priorities(["cheap", "dear", "od"]), "cheap"), [0; 4]);
    assert_eq!(our_share(&mut behind_priorities(["dear", "cheap", "od"]), "cheap"), [4, 0, 0, 0]);
    assert_eq!(our_share(&mut behind_priorities(["od", "cheap", "dear"]), "cheap"), [14, 0, 0, 0]);
}

#[test]
fn a_failover_is_held_against_their_next_choice_that_would_launch() {
    let mut scene = behind_priorities(["cheap", "od", "dear"]);
    assert_eq!(our_share(scene.fail("cheap", NO_CAPACITY), "dear"), [0, 10, 0, 0]);
}

#[test]
fn no_saving_is_claimed_against_an_expander_whose_choice_is_unknown() {
    let mut scene = behind_priorities(["od", "cheap", "dear"]);
    scene.engine.autoscaler_read(&CommandLine::new("", ["--expander=grpc,price"]));
    assert_eq!(our_share(&mut scene, "cheap"), [0; 4]);
}

#[test]
fn a_saving_ends_with_its_machine() {
    let mut scene = behind_priorities(["od", "cheap", "dear"]);
    our_share(&mut scene, "cheap");
    scene.edit("cheap", |group| {
        (group.size.desired, group.size.live) = (1, 1);
        group.instances.as_mut().unwrap().pop_first();
    });
    assert_eq!(cents(run(&mut scene, 60).saved_by.total()), 14 + 7);
}

#[test]
fn the_shadow_compares_only_for_the_same_pods() {
    for (raised, agreed, saved) in [("spot", 1.0, 0), ("gpu", 1.0, 0), ("od", 0.0, 14)] {
        let gpu = spot("gpu", "g5.xlarge", "a", 0.4);
        let mut scene =
            Scene::new([gpu, spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)]);
        scene.settings().writes = WriteMode::Observe;
        let mut offer = request(&[("gpu", 2, 0..2), ("spot", 2, 2..6), ("od", 2, 2..6)]);
        offer.candidates[0].preference = 1;
        assert_eq!(scene.wait(60).answer(offer), ["gpu"]);
        scene.resize(raised, 2).launch(raised, 2).wait(60);
        let total = run(&mut scene, 60);
        let figures = (cents(total.shadow_saving), cents(total.shadow_extra_cost));
        assert_eq!((scene.state().ledger.tally.agreed, figures), (agreed, (saved, 0)), "{raised}");
    }
}

#[test]
fn spot_saves_nothing_on_what_an_idle_commitment_would_have_paid() {
    // One on-demand node uses it already, and the four on spot would cost 0.10 each.
    for (amount, unit, saved) in [
        (1.0, CommitmentUnit::Nodes, 28),
        (3.0, CommitmentUnit::Nodes, 8),
        (0.3, CommitmentUnit::Hourly, 8),
        (99.0, CommitmentUnit::Vcpus, -12),
    ] {
        let mut scene = fleet();
        let name = "plan".into();
        scene.settings().commitments =
            vec![Commitment { name, groups: None, instance_types: None, amount, unit }];
        assert_eq!(cents(run(&mut scene, 60).saved_by_spot()), saved, "{amount} {unit}");
    }
}
