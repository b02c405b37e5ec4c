use super::*;
use crate::engine::Leadership;
use crate::engine::tests::fixtures::{NO_CAPACITY, Scene, on_demand, spot};
use crate::model::PodKey;
use crate::record::Subject;

struct Replica {
    scene: Scene,
    journal: Journal,
}

fn name(pod: u32) -> PodKey {
    PodKey::of_name(b"shop", &pod.to_le_bytes())
}

impl Replica {
    fn new(scene: Scene) -> Self {
        Self { scene, journal: Journal::default() }
    }

    fn small() -> Self {
        Self::new(Scene::new([spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)]))
    }

    fn then(&mut self, act: impl FnOnce(&mut Scene) -> &mut Scene) -> &mut Self {
        for event in act(&mut self.scene).engine.take_events() {
            self.scene.engine.note_in(&mut self.journal, &event, self.scene.now);
        }
        self
    }

    fn ask(&mut self, pods: std::ops::Range<u32>) -> &mut Self {
        let request = self.scene.everything_for(pods.clone());
        let names = request.pods.iter().zip(pods).map(|(pod, nth)| (pod.key, name(nth)));
        self.journal.name_pods(names.collect(), self.scene.engine.state().waits());
        self.scene.answer(request);
        self.then(|scene| scene)
    }

    fn outage(&mut self) -> &mut Self {
        self.ask(0..4).then(|scene| scene.resize("spot", 2).wait(5).fail("spot", NO_CAPACITY))
    }

    /// Returns what the cluster then has.
    fn share(&mut self, stored: &str) -> String {
        let (stored, now) = (serde_json::from_str(stored).unwrap(), self.scene.now);
        let ours = self.scene.engine.share_record(&stored, &mut self.journal, Occasion::Last, now);
        serde_json::to_string(&ours.unwrap_or(stored)).unwrap()
    }

    fn steps(&self, subject: &Subject<'_>) -> Vec<String> {
        self.journal.story(subject).into_iter().map(|line| line.step).collect()
    }

    fn refused(&mut self) -> String {
        format!("{:.1}", self.scene.state().groups[&"spot".into()].history().refused)
    }
}

#[test]
fn an_incident_and_the_pools_record_outlast_the_pod_and_many_later_scale_ups() {
    let mut old = Replica::small();
    old.outage().then(|scene| scene.resize("spot", 0).wait(3600));
    for nth in 1..5000 {
        old.ask(nth * 4..nth * 4 + 1).then(|scene| scene.wait(30));
    }
    let (stored, mut new) = (old.share("{}"), Replica::small());
    new.scene.now = old.scene.now;
    let stored = new.share(&stored);
    new.share(&stored);
    assert_eq!(new.steps(&Subject::Pod(name(0))), ["picked", "raised", "failed"]);
    assert_eq!(new.steps(&Subject::Incidents), new.steps(&Subject::Pod(name(0))));
    assert_eq!(new.steps(&Subject::Pod(name(4999 * 4))), ["picked"]);
    assert_eq!(new.refused(), "0.5");

    assert!(!new.then(|scene| scene.wait(7 * 86_400)).share(&stored).contains("failed"));
}

#[test]
fn a_standby_writes_nothing_and_the_leader_does_not_take_back_what_was_cleared() {
    let (mut leader, mut standby) = (Replica::small(), Replica::small());
    let role = Leadership::Standby { leader: "other".into() };
    standby.scene.engine.leadership_read(Some(role), standby.scene.now);
    let stored = leader.outage().share("{}");
    assert_eq!(standby.then(|scene| scene.fail("od", NO_CAPACITY)).share(&stored), stored);
    assert_eq!(standby.steps(&Subject::Incidents), leader.steps(&Subject::Incidents));
    assert_eq!(standby.refused(), "1.0");

    leader.scene.engine.clear(None, leader.scene.now);
    leader.share(&stored);
    assert_eq!(leader.refused(), "0.0");
}

#[test]
fn at_two_thousand_groups_that_all_fail_it_is_under_half_a_megabyte() {
    let id = |nth| format!("eks-{}-{nth}", "x".repeat(100));
    let groups = (0..2000).map(|nth| spot(&id(nth), &format!("t{nth}.large"), "a", 0.03));
    let mut replica = Replica::new(Scene::new(groups));
    for tracked in replica.scene.state().groups.values_mut() {
        let third = 1000.0 / 3.0;
        tracked.recall(History {
            machine_hours: third,
            lost: third,
            filled: third,
            refused: third,
        });
    }
    for nth in 0..2000 {
        replica.then(|scene| scene.fail(&id(nth), NO_CAPACITY));
    }
    let size = replica.share("{}").len();
    assert!((400_000..500_000).contains(&size), "{size}");
}
