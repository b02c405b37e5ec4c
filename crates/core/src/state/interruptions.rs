//! Spot machines that the cloud has taken back, or has said that it will.
//!
//! Any spot machine can go at any time, so losing an old one says little. Losing a young one says
//! that its pool is running dry, even while launches there still succeed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{CapacityType, GroupId, InstanceId, NodeGroup, TimestampExt};
use crate::settings::Settings;

const YOUNG: Duration = Duration::from_mins(15);
/// Losses this close together have one cause.
const BURST: Duration = Duration::from_mins(2);
/// The risk that one burst adds, which outweighs a price that is up to about 15% lower.
const RISK: f64 = 0.35;
/// It fades this many times more slowly than a failure's, as the next try costs running work.
const SLOWER: f64 = 3.0;
const KEEP_NOTICES: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interruptions {
    /// Each young machine's group, and when it was last known not to exist.
    births: BTreeMap<InstanceId, (GroupId, Timestamp)>,
    /// When each burst of young losses began, oldest first.
    bursts: BTreeMap<GroupId, Vec<Timestamp>>,
    /// Notices that came through the cloud, by the last part of the machine's id.
    notices: BTreeMap<String, Timestamp>,
}

impl Interruptions {
    /// Compares two reads of a group. Machines that went with no drop in its size were taken.
    /// Returns whether that began a burst.
    pub fn compare(
        &mut self,
        (before, read_at): (&NodeGroup, Timestamp),
        after: &NodeGroup,
        now: Timestamp,
    ) -> bool {
        let lists = before.instances.as_ref().zip(after.instances.as_ref());
        let Some((old, new)) = lists.filter(|_| after.buys(CapacityType::Spot)) else {
            return false;
        };
        let born = new.difference(old).map(|id| (id.clone(), (after.id.clone(), read_at)));
        self.births.extend(born);
        let removed = before.size.desired.saturating_sub(after.size.desired) as usize;
        let taken = old.difference(new).count() > removed;
        let mut began = false;
        for id in old.difference(new) {
            began |= taken && self.lost(id, now).is_some();
            self.births.remove(id);
        }
        began
    }

    /// The machine is gone, or about to be. Returns its group if that begins a burst.
    pub fn lost(&mut self, machine: &InstanceId, now: Timestamp) -> Option<GroupId> {
        let (group, _) = self.births.remove(machine).filter(|(_, at)| now.after(*at) < YOUNG)?;
        let bursts = self.bursts.entry(group.clone()).or_default();
        let begins = bursts.last().is_none_or(|last| now.after(*last) >= BURST);
        bursts.extend(begins.then_some(now));
        begins.then_some(group)
    }

    /// The cloud says that it will take this machine, such as `i-0abc`. Returns as `lost` does.
    pub fn notice(&mut self, name: &str, now: Timestamp) -> Option<GroupId> {
        self.notices.insert(name.to_owned(), now);
        let machine = self.births.keys().find(|id| last_part(id) == name)?.clone();
        self.lost(&machine, now)
    }

    pub fn is_on_notice(&self, machine: &InstanceId) -> bool {
        self.notices.contains_key(last_part(machine))
    }

    pub fn latest(&self, group: &GroupId) -> Option<Timestamp> {
        self.bursts.get(group)?.last().copied()
    }

    /// From 0 to 1.
    pub fn risk(&self, group: &GroupId, settings: &Settings, now: Timestamp) -> f64 {
        let fade = |at| 0.5_f64.powf(now.after(at).div_duration_f64(settings.half_life) / SLOWER);
        let bursts = self.bursts.get(group).into_iter().flatten();
        1.0 - bursts.map(|at| 1.0 - RISK * fade(*at)).product::<f64>()
    }

    pub fn clear(&mut self, group: &GroupId) {
        self.bursts.remove(group);
    }

    pub fn forget(&mut self, settings: &Settings, now: Timestamp) {
        self.births.retain(|_, (_, at)| now.after(*at) < YOUNG);
        self.notices.retain(|_, at| now.after(*at) < KEEP_NOTICES);
        self.bursts.retain(|_, bursts| {
            bursts.retain(|at| now.after(*at) <= settings.forget_after);
            !bursts.is_empty()
        });
    }
}

fn last_part(machine: &InstanceId) -> &str {
    machine.as_ref().rsplit('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::engine::fixtures::{Scene, on_demand, spot};

    /// Three nodes of `cheap` have run for this long.
    fn running_for(seconds: u64) -> Scene {
        let mut scene = Scene::new([
            spot("cheap", "m5.large", "a", 0.0300),
            spot("steady", "c5.large", "a", 0.0324),
            on_demand("od", 0.1),
        ]);
        scene.resize("cheap", 3).launch("cheap", 3).wait(seconds);
        scene
    }

    fn lose(scene: &mut Scene, machines: u32, size_drops: u32) -> &mut Scene {
        scene.edit("cheap", |group| {
            (0..machines).for_each(|_| drop(group.instances.as_mut().unwrap().pop_first()));
            group.size.live -= machines;
            group.size.desired -= size_drops;
        })
    }

    #[test]
    fn losing_young_nodes_outweighs_a_slightly_lower_price_for_a_while() {
        let mut scene = running_for(500);
        assert_eq!(lose(&mut scene, 3, 0).restart().ask(), ["steady"]);
        assert_eq!(scene.wait(3700).ask(), ["cheap"]);
    }

    #[test]
    fn an_old_node_or_a_scale_down_changes_nothing() {
        assert_eq!(lose(&mut running_for(86_400), 1, 0).ask(), ["cheap"]);
        assert_eq!(lose(&mut running_for(500), 2, 2).ask(), ["cheap"]);
    }

    #[test]
    fn a_burst_counts_once_and_so_does_a_notice_with_its_loss() {
        let risk = |scene: &mut Scene| (scene.ranked("cheap").risk * 10.0).round() as u32;
        let mut scene = running_for(60);
        scene.engine.notice_read("0", scene.now);
        assert_eq!(risk(&mut scene), 4);
        assert_eq!(risk(lose(scene.wait(130), 1, 0)), 3);
        assert_eq!(risk(lose(lose(&mut scene, 1, 0).wait(20), 1, 0)), 6);
    }
}
