//! Hand-over in a cluster that is busy: balanced groups, further pods, and nodes that are taken back.

use super::hazards::{HELD, both_writes};
use super::tests::two_groups;
use crate::engine::fixtures::{NO_CAPACITY, Scene, on_demand, request, spot};
use crate::model::{Balancing, INSTANCE_TYPE_LABEL, Node, ScaleUpRequest, Taint};

const QUOTA: &str = "You have requested more vCPU capacity than your current vCPU limit allows";

/// `a`, `b` and `od` are of one type, and `other` is not.
fn balanced() -> Scene {
    let spot = [("a", "m5.large", 0.03), ("b", "m5.large", 0.04), ("other", "c5.large", 0.2)]
        .map(|(id, instance_type, price)| spot(id, instance_type, id, price));
    let mut scene = Scene::new(spot.into_iter().chain([on_demand("od", 0.1)])).with_handover(36);
    scene.state().autoscaler.balancing = Some(Balancing::default());
    scene.resize("od", 3).launch("od", 3).wait(60);
    scene
}

fn labelled(mut request: ScaleUpRequest) -> ScaleUpRequest {
    for option in &mut request.candidates {
        let instance_type = if option.group.as_ref() == "other" { "c5.large" } else { "m5.large" };
        option.template.labels.insert(INSTANCE_TYPE_LABEL.into(), instance_type.into());
    }
    request
}

#[test]
fn each_part_of_a_balanced_raise_that_fails_is_handed_over() {
    for mut scene in both_writes(balanced) {
        assert_eq!(
            scene.answer(labelled(request(&["a", "b", "od"].map(|id| (id, 6, 0..12))))),
            ["a"]
        );
        scene.resize("b", 2).resize("od", 4).resize("a", 3).launch("od", 1).wait(5);
        assert_eq!(scene.fail("a", NO_CAPACITY).fail("b", NO_CAPACITY).hand_over(), "od 4→6");
        assert_eq!([scene.hand_over(), scene.hand_over()], ["od 6→9", ""]);
    }
}

#[test]
fn a_group_that_could_be_balanced_with_one_that_we_raised_is_left_out_too() {
    for mut scene in both_writes(balanced) {
        scene.answer(labelled(request(&[("a", 2, 0..4), ("od", 2, 0..4)])));
        assert_eq!(scene.resize("a", 2).wait(5).fail("a", NO_CAPACITY).hand_over(), "od 3→5");
        let new_pods = labelled(request(&["b", "od", "other"].map(|id| (id, 1, 10..12))));
        assert_eq!(scene.answer(new_pods), ["other"]);
    }
}

#[test]
fn new_pods_that_share_an_option_with_held_ones_are_bought_for_at_once_and_once() {
    for mut scene in both_writes(two_groups) {
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
        scene.wait(50).resize("spot", 0);
        for raise in ["od 2→5", ""] {
            assert_eq!(scene.wait(10).answer(request(&[("od", 5, 0..10)])), HELD);
            assert_eq!(scene.hand_over(), raise);
        }
    }
}

#[test]
fn new_pods_that_trickle_in_share_a_node() {
    for mut scene in both_writes(two_groups) {
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
        scene.wait(50).resize("spot", 0);
        for pods in [5, 6] {
            assert_eq!(scene.answer(request(&[("od", 3, 0..pods)])), HELD);
        }
        assert_eq!([scene.hand_over(), scene.hand_over()], ["od 2→3", ""]);
    }
}

#[test]
fn while_the_autoscaler_counts_its_failed_raise_whatever_it_asks_for_is_new() {
    for mut scene in both_writes(two_groups) {
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
        for (named, raise) in [(0..2, "od 2→3"), (4..6, ""), (3..5, "")] {
            assert_eq!(
                scene.wait(10).answer(request(&[("spot", 1, named.clone()), ("od", 1, named)])),
                HELD
            );
            assert_eq!(scene.hand_over(), raise);
        }
    }
}

#[test]
fn a_group_that_our_raise_hides_is_still_raised_for_equivalent_pods_and_no_others() {
    for (equivalence, raise) in [(1, "od 2→3"), (2, "")] {
        for mut scene in both_writes(two_groups) {
            assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
            let mut later = request(&[("spot", 3, 0..6)]);
            later.pods.iter_mut().skip(4).for_each(|pod| pod.equivalence = equivalence);
            assert_eq!(scene.wait(30).resize("spot", 0).answer(later), HELD);
            assert_eq!(scene.hand_over(), raise);
        }
    }
}

fn running_on_spot() -> Scene {
    let mut scene = two_groups();
    scene.resize("spot", 2).launch("spot", 2).wait(3600);
    scene
}

fn delete_nodes(scene: &mut Scene, node: &Node) {
    for machine in ["spot/0", "spot/1"] {
        scene.engine.node_deleted(&machine.into(), node, scene.now);
    }
}

#[test]
fn a_pool_whose_nodes_have_vanished_is_not_picked_though_the_cloud_still_lists_them() {
    let removed = Taint { key: "ToBeDeletedByClusterAutoscaler".into(), ..Taint::default() };
    for (taints, pick) in [(vec![], "od"), (vec![removed], "spot")] {
        let mut scene = running_on_spot();
        scene.settings().handover.enabled = false;
        delete_nodes(&mut scene, &Node { taints, ..Node::default() });
        assert_eq!(scene.wait(2).ask(), [pick]);
    }
}

#[test]
fn the_pods_of_lost_nodes_wait_for_replacements_and_are_handed_over_for_those_that_fail() {
    for (launched, fails, raise) in
        [(2, false, ""), (1, true, "od 0→1"), (0, true, "od 0→2"), (0, false, "od 0→2")]
    {
        for mut scene in both_writes(running_on_spot) {
            delete_nodes(&mut scene, &Node::default());
            assert_eq!(scene.wait(2).ask(), HELD);
            scene.wait(10).launch("spot", launched);
            _ = if fails { scene.fail("spot", NO_CAPACITY) } else { scene.wait(3) };
            assert_eq!(scene.hand_over(), raise, "{launched} launched");
            assert_eq!(scene.wait(10).ask(), HELD);
        }
    }
}

#[test]
fn a_group_that_is_sized_in_weights_is_raised_by_the_weight_of_its_nodes() {
    for mut scene in both_writes(two_groups) {
        scene
            .edit_launch("od", |launch| launch.machines[0].weight = 4)
            .edit("od", |group| group.size.weighted = true);
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→8");
        assert_eq!(scene.engine.state().raises.nodes_this_hour(scene.now), 2);
    }
}

#[test]
fn a_quota_that_refused_many_nodes_whole_is_still_tried_for_few() {
    for (launched, nodes, pick) in [(0, 1, "spot"), (0, 5, "od"), (1, 1, "od")] {
        let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)]);
        scene.answer(request(&[("spot", 9, 0..9), ("od", 9, 0..9)]));
        scene.resize("spot", 9).launch("spot", launched).wait(5).fail("spot", QUOTA);
        scene.wait(55).resize("spot", launched).restart().wait(10);
        let later = request(&[("spot", nodes, 20..20 + nodes), ("od", nodes, 20..20 + nodes)]);
        assert_eq!(scene.answer(later), [pick], "{launched} launched, and {nodes} are asked for");
        assert_eq!(scene.picker().rank_all().last().unwrap().verdict(), "backed-off");
    }
}

#[test]
fn the_parts_of_a_balanced_raise_that_both_fail_are_not_handed_to_each_other() {
    let twins = ["twin-1", "twin-2"].map(|id| spot(id, "m5.large", "a", 0.03));
    let mut scene = Scene::new(twins.into_iter().chain([on_demand("od", 0.1)])).with_handover(36);
    scene.state().autoscaler.balancing = Some(Balancing::default());
    scene.ask();
    scene.resize("twin-1", 1).resize("twin-2", 1).wait(5);
    scene.fail("twin-1", NO_CAPACITY).fail("twin-2", NO_CAPACITY);
    // As when the cloud has named only one of their zones.
    scene.state().backoffs = <_>::default();
    assert_eq!(scene.wait(25).hand_over(), "od 0→1");
}
