//! What a real cloud and cluster do to a hand-over, under both kinds of write.

use std::sync::Arc;

use super::tests::{declined, four_groups, two_groups};
use super::{DeclineReason, SharedHolds};
use crate::engine::fixtures::{NO_CAPACITY, Scene, on_demand, request, spot};
use crate::model::{CallOutcome, CommandLine, Node, NodeGroup, PendingPod, Size, Taint};
use crate::sim::Group;
use crate::state::CaGroupStatus;

pub(super) const HELD: [&str; 0] = [];

/// With sizes written, and with direct launches.
pub(super) fn both_writes(scene: fn() -> Scene) -> [Scene; 2] {
    [false, true].map(|direct| {
        let mut scene = scene();
        scene.cloud.values_mut().for_each(|group| group.launches_directly = direct);
        scene.wait(0);
        scene
    })
}

/// On-demand has ten nodes.
fn busy() -> Scene {
    let mut scene = two_groups();
    scene.resize("od", 10).launch("od", 10).wait(60);
    scene
}

fn six_dry() -> Scene {
    const DRY: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    let spot =
        (1..).zip(DRY).map(|(n, id)| spot(id, &format!("{id}5.large"), "a", f64::from(n) / 100.0));
    let mut scene = Scene::new(spot.chain([on_demand("od", 0.1)])).with_handover(36);
    scene.dry = DRY.into();
    scene
}

impl Scene {
    fn now_of(&self, id: &str) -> NodeGroup {
        self.cloud[&id.into()].clone()
    }

    fn read_late(&mut self, old: &NodeGroup) -> &mut Self {
        self.engine.groups_read(vec![old.clone()], self.now, self.now);
        self
    }

    /// Hands over until on-demand is raised. Returns that raise.
    fn fail_all_spot(&mut self, nodes: u32) -> String {
        let ids: Vec<_> = self.cloud.keys().map(ToString::to_string).collect();
        self.answer(request(
            &ids.iter().map(|id| (id.as_str(), nodes, 0..nodes)).collect::<Vec<_>>(),
        ));
        self.resize("a", nodes).wait(5).fail("a", NO_CAPACITY);
        loop {
            let raise = self.hand_over();
            match raise.split_once(' ').unwrap() {
                ("od", _) => break raise,
                (id, _) => self.wait(2).fail(id, NO_CAPACITY),
            };
        }
    }

    /// A size that was written launches its machines.
    fn fill(&mut self, id: &str) -> &mut Self {
        self.launch(id, self.now_of(id).size.owed())
    }

    fn stored_holds(&mut self) -> SharedHolds {
        let holds = self.engine.share_holds(SharedHolds::default(), self.now).unwrap();
        serde_json::from_str(&serde_json::to_string(&holds).unwrap()).unwrap()
    }
}

#[test]
fn a_read_from_before_the_autoscalers_raise_lowers_nothing() {
    for mut scene in both_writes(busy) {
        let old = scene.now_of("od");
        scene.ask();
        scene.resize("spot", 2).resize("od", 18).fill("od").wait(5).fail("spot", NO_CAPACITY);
        assert_eq!(scene.read_late(&old).hand_over(), "od 18→20");
    }
}

#[test]
fn a_read_from_before_our_raise_is_no_reset() {
    for mut scene in both_writes(busy) {
        let old = scene.now_of("od");
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 10→12");
        assert_eq!(scene.wait(2).read_late(&old).hand_over(), "");
        assert_eq!(scene.fill("od").wait(30).hand_over(), "");
    }
}

#[test]
fn a_failure_that_is_read_before_its_raise_is_handed_over() {
    for mut scene in both_writes(two_groups) {
        scene.ask();
        scene.wait(1).fail("spot", NO_CAPACITY).wait_unread(8).resize("spot", 2);
        assert_eq!(scene.wait(0).hand_over(), "od 0→2");
    }
}

#[test]
fn machines_beyond_the_size_do_not_make_a_raise_look_reset() {
    for mut scene in both_writes(busy) {
        assert_eq!(scene.launch("od", 2).pick_fails("spot").hand_over(), "od 10→12");
        assert_eq!([10, 30].map(|seconds| scene.wait(seconds).hand_over()), ["", ""]);
    }
}

#[test]
fn our_failed_raises_leave_no_more_nodes_asked_for_than_were_needed() {
    for (mut scene, lingering) in both_writes(six_dry).into_iter().zip([10, 0]) {
        assert_eq!(scene.fail_all_spot(10), "od 0→10");
        let asked: u32 = scene.cloud.values().map(|group| group.size.desired).sum();
        assert_eq!(asked, 10 + lingering + 10);
    }
}

#[test]
fn raises_that_launched_nothing_leave_the_hourly_cap_whole() {
    for mut scene in both_writes(six_dry) {
        assert_eq!(scene.fail_all_spot(45), "od 0→45");
    }
}

#[test]
fn a_new_pod_holds_from_what_the_cluster_has() {
    for mut scene in both_writes(busy) {
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 10→12");
        let holds = scene.fill("od").stored_holds();
        let mut successor = Scene { cloud: scene.cloud, ..busy() };
        let now = successor.wait(13).now;
        successor.engine.share_holds(holds, now);
        assert_eq!(successor.wait(0).ask(), HELD);
        assert_eq!(successor.answer(request(&[("od", 1, 50..52)])), HELD);
    }
}

#[test]
fn the_replica_that_was_asked_last_is_the_only_one_to_write() {
    for mut former in both_writes(two_groups) {
        former.pick_fails("spot");
        let mut leader = two_groups();
        leader.wait(5).ask();
        assert_eq!(former.engine.share_holds(leader.stored_holds(), former.now), None);
        assert_eq!(former.hand_over(), "");
        assert_eq!(declined(&mut former), Some(DeclineReason::Overtaken));
    }
}

#[test]
fn the_overwrite_guard_ends_when_the_autoscalers_status_shows_our_size() {
    for (cached, seconds, reply) in [(12, 10, &["od"][..]), (10, 100, &[])] {
        for mut scene in both_writes(busy) {
            assert_eq!(scene.pick_fails("spot").hand_over(), "od 10→12");
            for desired in [10, cached] {
                let status =
                    CaGroupStatus { size: Size { desired, ..Size::default() }, backoff: None };
                let now = scene.wait(seconds).now;
                scene.engine.ca_status_read([("od".into(), status)].into(), now);
            }
            assert_eq!(scene.answer(request(&[("od", 1, 50..52)])), reply);
        }
    }
}

#[test]
fn a_ready_node_that_is_still_starting_keeps_the_hold_past_the_launch_timeout() {
    let taint = Taint {
        key: "startup-taint.cluster-autoscaler.kubernetes.io/cni".into(),
        ..Taint::default()
    };
    let labels = [("k8s.amazonaws.com/accelerator".into(), "t4".into())].into_iter().collect();
    let starting = [
        Node { taints: vec![taint], ..Node::default() },
        Node { labels: Arc::new(labels), ..Node::default() },
    ];
    for node in &starting {
        for mut scene in both_writes(two_groups) {
            assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
            scene.fill("od");
            for machine in ["od/0", "od/1"] {
                scene.engine.node_changed(machine.into(), Some(node));
            }
            assert_eq!(scene.wait(60).wait(400).hand_over(), "");
            assert_eq!(scene.ask(), HELD);
        }
    }
}

#[test]
fn machines_that_never_join_are_reported_when_others_do() {
    for mut scene in both_writes(two_groups) {
        scene.answer(request(&[("spot", 10, 0..10), ("od", 10, 0..10)]));
        scene.resize("spot", 10).fill("spot");
        for number in 0..7 {
            scene
                .engine
                .node_changed(format!("spot/{number}").as_str().into(), Some(&Node::default()));
        }
        let events = scene.wait(360).engine.take_events();
        assert!(events.iter().any(|event| event.to_string().contains("short of 3 nodes")));
        assert_eq!(scene.wait(20).hand_over(), "od 0→3");
    }
}

fn three_zones() -> Scene {
    let spot = ["a", "b", "c"].map(|zone| spot(zone, "m5.large", zone, 0.03));
    let groups: Vec<Group> = spot.into_iter().chain([on_demand("od", 0.1)]).collect();
    Scene::new(groups).with_handover(36)
}

#[test]
fn pods_that_are_spread_over_zones_are_each_handed_over_in_their_own() {
    for mut scene in both_writes(three_zones) {
        let offers = [&["a", "b", "c", "od"][..], &["b", "c"], &["c"]];
        for (pod, offered) in (0..).zip(offers) {
            let mut request =
                request(&offered.iter().map(|id| (*id, 1, pod..pod + 1)).collect::<Vec<_>>());
            request.pods =
                request.pods.iter().map(|pod| PendingPod { zonal: true, ..*pod }).collect();
            assert!(scene.answer(request).iter().any(|pick| pick == offered[0]));
            scene.resize(offered[0], 1);
        }
        scene.wait(20).fail("a", NO_CAPACITY);
        assert_eq!(scene.hand_over(), "od 0→1");
    }
}

#[test]
fn a_size_that_was_written_over_our_machines_is_put_back_once() {
    for mut scene in both_writes(two_groups) {
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
        scene.fill("od").edit("od", |group| group.protected = true);
        assert_eq!(scene.wait(15).resize("od", 1).hand_over(), "od 1→2");
        assert_eq!(scene.wait(15).resize("od", 1).wait(15).hand_over(), "");
    }
}

#[test]
fn a_late_first_read_after_a_restart_is_no_reason_to_repair() {
    for mut scene in both_writes(busy) {
        let old = scene.launch("od", 1).now_of("od");
        assert_eq!(scene.pick_fails("spot").hand_over(), "od 10→12");
        assert_eq!(scene.restart().wait_unread(2).read_late(&old).hand_over(), "");
    }
}

#[test]
fn a_write_that_met_another_is_sent_again_at_once() {
    for mut scene in both_writes(two_groups) {
        scene.pick_fails("spot").hand_over_with(Err(CallOutcome::Conflict));
        assert_eq!(scene.hand_over(), "od 0→2");
    }
}

#[test]
fn the_autoscalers_limit_on_nodes_trims_a_raise_and_then_stops_it() {
    for (limit, raise, reason) in
        [(13, "od 10→11", None), (12, "", Some(DeclineReason::ClusterLimit))]
    {
        for mut scene in both_writes(busy) {
            let line = CommandLine::new("", [format!("--max-nodes-total={limit}")]);
            scene.state().autoscaler.limits = line.limits();
            assert_eq!(scene.pick_fails("spot").hand_over(), raise);
            assert_eq!(declined(&mut scene), reason);
        }
    }
}

#[test]
fn a_launch_that_would_leave_the_zones_uneven_is_left_to_the_group() {
    for (nodes, direct) in [(1, true), (2, false)] {
        let [_, mut scene] = both_writes(four_groups);
        scene.edit("od", |group| group.zones = vec!["a".into(), "b".into()]);
        scene.answer(request(&[("a", nodes, 0..nodes), ("od", nodes, 0..nodes)]));
        scene.resize("a", nodes).wait(5).fail("a", NO_CAPACITY);
        assert_eq!(scene.intend(None).commit().unwrap().is_direct(), direct);
    }
}

#[test]
fn pods_whose_nodes_went_to_a_second_wave_wait_for_that_waves_nodes() {
    for mut scene in both_writes(four_groups) {
        for (id, pods, raise) in [("a", 0..4, "od 0→2"), ("b", 10..14, "od 2→4")] {
            assert_eq!(scene.answer(request(&[(id, 2, pods.clone()), ("od", 2, pods)])), [id]);
            assert_eq!(scene.resize(id, 2).wait(5).fail(id, NO_CAPACITY).hand_over(), raise);
            scene.fill("od").wait(100);
        }
        for (machines, reply) in [(["od/0", "od/1"], &[][..]), (["od/2", "od/3"], &["od"])] {
            for machine in machines {
                scene.engine.node_changed(machine.into(), Some(&Node::default()));
            }
            assert_eq!(scene.wait(1).wait(50).answer(request(&[("od", 2, 0..4)])), reply);
        }
    }
}
