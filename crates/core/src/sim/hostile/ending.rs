//! How a run went, and what must hold of it.

use std::time::Duration;

use jiff::Timestamp;

use super::START;
use super::plot::{Balancing, Plot};
use super::process::flags;
use super::run::play;
use crate::engine::{Engine, EngineEvent};
use crate::model::TimestampExt;
use crate::sim::{Actor, Event, World};

const MARGIN: u64 = 480;
/// From the last change of any size: cluster-autoscaler's provisioning time, and one slow loop.
const LONGEST_HOLD: Duration = Duration::from_secs(930);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts of a run")]
pub struct Ending {
    pub handed_over: bool,
    /// Cluster-autoscaler scaled up while no process of ours was up, or is too old to hold.
    pub unheld: bool,
    pub was_held: bool,
    /// Pods had waited as long as they may behind held ones, and so the hold was lifted early.
    pub outwaited: bool,
    /// Its own booting machines, which cluster-autoscaler forgot when its leader changed.
    pub forgotten: u32,
    /// Machines that were bought in this run, and then taken back.
    pub reclaimed: u32,
    pub removed_by_us: u32,
    pub removed_by_autoscaler: u32,
    pub bought: u32,
    pub all_placed: bool,
    pub placed_after: u64,
    overheld: bool,
    resized_at: Timestamp,
    log: Vec<(Timestamp, Entry)>,
}

enum Entry {
    World(Event),
    Engine(usize, EngineEvent),
}

impl Ending {
    pub fn of(plot: &Plot) -> Self {
        Self { unheld: !plot.release.honours_holds(), resized_at: START, ..Self::default() }
    }

    /// Takes the world's events, and returns whether any of them asks for a quick reaction.
    pub fn note(&mut self, world: &mut World) -> bool {
        let (mut writer, mut stirring) = (Actor::Autoscaler, false);
        for (at, event) in world.events.drain(..) {
            match event {
                Event::Placed(_) => continue,
                Event::Resized { by, .. } => (writer, self.resized_at, stirring) = (by, at, true),
                Event::Terminated { .. } if writer == Actor::Sidecar => self.removed_by_us += 1,
                Event::Terminated { .. } => self.removed_by_autoscaler += 1,
                _ => {}
            }
            self.handed_over |= writer == Actor::Sidecar;
            self.log.push((at, Entry::World(event)));
        }
        stirring
    }

    pub fn hear(&mut self, replica: usize, engine: &mut Engine, now: Timestamp) {
        for event in engine.take_events() {
            if let EngineEvent::Replied(decision) = &event {
                self.overheld |=
                    decision.hold.is_some() && now.after(self.resized_at) > LONGEST_HOLD;
            }
            self.log.push((now, Entry::Engine(replica, event)));
        }
    }

    /// The seconds at which a group was raised.
    pub fn raises(&self) -> impl Iterator<Item = f64> {
        self.log.iter().filter_map(|(at, entry)| match entry {
            Entry::World(Event::Resized { from, to, .. }) if to > from => {
                Some(at.after(START).as_secs_f64())
            }
            _ => None,
        })
    }

    pub fn timeline(&self) -> String {
        let lines = self.log.iter().map(|(at, entry)| {
            let text = match entry {
                Entry::World(event) => format!("{event:?}"),
                Entry::Engine(replica, event) => format!("  replica {replica}: {event}"),
            };
            format!("{:7.1}  {text}", at.after(START).as_secs_f64())
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Seconds that the last pod may be placed after cluster-autoscaler alone would have placed it.
    fn margin(&self, plot: &Plot) -> u64 {
        let resizes = |wanted: fn(Actor, bool) -> bool| {
            let matches = |(_, entry): &&(_, Entry)| matches!(entry, Entry::World(Event::Resized { by, from, to, .. }) if wanted(*by, to > from));
            self.log.iter().filter(matches).count() as u64
        };
        // Each of these costs it its provisioning time and a backoff, and which of the two runs meets it is luck:
        // a machine that never joins, and an unseen failure in a group that we can't keep it from.
        let unsteered = self.unheld
            || self.removed_by_us > 0
            || plot.spread
            || plot.balancing != Balancing::Off;
        let unseen =
            u64::from(plot.lingers && unsteered) * resizes(|by, up| by == Actor::Autoscaler && up);
        // 1.36 asks for a zone's next node only once it has seen ours in the others.
        let rounds = u64::from(plot.spread) * resizes(|by, _| by == Actor::Sidecar);
        MARGIN
            + (u64::from(plot.duds) + unseen)
                * (LONGEST_HOLD + flags(plot).node_group_backoff.max).as_secs()
            + (1 + rounds) * plot.delays.boot.as_secs()
    }

    /// The nodes that were bought beyond those that the plot accounts for.
    pub fn surplus(&self, plot: &Plot) -> u32 {
        // The machines of a partial fill may be bought again, by whoever has lost track of them.
        let overlooked = plot.room * plot.dry + self.forgotten;
        let gone = plot.surplus + self.reclaimed + self.removed_by_us;
        let times = if self.unheld {
            return 0;
        } else if plot.spot_returns_at.is_some() || plot.lingers {
            // Those that were needed, and a failed raise of its own and of ours, before and after a restart.
            3 + 2 * u32::from(plot.restart.is_some())
        } else if self.outwaited
            || plot.may_leave_a_launch_unfinished()
            || plot.spread && plot.duds > 0
        {
            // In the last case, the other zones' nodes are removed as idle before their pods can come.
            2
        } else {
            1
        };
        self.bought.saturating_sub(plot.nodes_needed() * times + overlooked + gone)
    }

    pub fn fault(&self, plot: &Plot) -> Option<String> {
        // The baseline costs a second run, and can't matter to one that was this quick.
        let earliest = plot.last_demand() + plot.delays.boot.as_secs();
        let alone = || play(plot, false).placed_after;
        let margin = self.margin(plot);

        if self.removed_by_us > 0 && !plot.may_leave_a_launch_unfinished() {
            Some("a write of ours removed a machine".into())
        } else if self.removed_by_autoscaler > 0 && !self.unheld {
            Some("we let cluster-autoscaler write a stale size over ours".into())
        } else if self.surplus(plot) >= plot.nodes_needed().max(2) {
            Some(format!("nodes were bought twice: {} for {}", self.bought, plot.nodes_needed()))
        } else if self.overheld {
            Some("a hold outlasted its limit".into())
        } else if self.placed_after > earliest + margin && self.placed_after > alone() + margin {
            Some(format!(
                "the last pod waited too long: until {} s, against {} s without us",
                self.placed_after,
                alone()
            ))
        } else {
            None
        }
    }
}
