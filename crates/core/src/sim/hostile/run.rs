//! One run of a plot.

use std::time::Duration;

use jiff::Timestamp;

use super::START;
use super::cloud::Cloud;
use super::ending::Ending;
use super::plot::{Balancing, Plot, Restart};
use super::process::{Process, flags};
use crate::handover::SharedHolds;
use crate::model::{GroupId, ScaleUpRequest, TimestampExt};
use crate::sim::Autoscaler;
use crate::sim::pods::Pod;

const TICKS_PER_SECOND: u64 = 2;
const LONGEST: u64 = 3 * 3600;
/// After the last pod is placed, for stale writes and the cloud's retries to show.
const AFTERMATH: u64 = 130;
/// In which neither autoscaler runs.
const ELECTION: u64 = 15;
/// Once nothing has happened for this long, our processes run only every tenth second, and
/// whenever they are asked. To them that is a spell of lost reads, and it saves most of the time.
const QUIET_AFTER: u64 = 12;

struct Run<'a> {
    plot: &'a Plot,
    cloud: Cloud<'a>,
    autoscaler: Autoscaler,
    /// The first is beside the leader.
    processes: Vec<Process>,
    holds: SharedHolds,
    leads_from: Timestamp,
    /// The second in which something last happened.
    stirred: u64,
    ending: Ending,
}

/// Without us, cluster-autoscaler takes the cheapest group on offer.
pub fn play(plot: &Plot, with_us: bool) -> Ending {
    let cloud = Cloud::new(plot);
    let replicas = 1 + usize::from(matches!(plot.restart, Some((_, Restart::LeaderChange))));
    let processes = (0..replicas).filter(|_| with_us);
    let mut run = Run {
        plot,
        autoscaler: autoscaler(plot, START),
        processes: processes.map(|_| Process::start(plot, None, &cloud.world, START)).collect(),
        cloud,
        holds: SharedHolds::default(),
        leads_from: START,
        stirred: 0,
        ending: Ending::of(plot),
    };
    let (last_demand, mut changes_at) = (plot.last_demand(), START);
    for tick in 0..LONGEST * TICKS_PER_SECOND {
        let (second, on_the_second) =
            (tick / TICKS_PER_SECOND, tick.is_multiple_of(TICKS_PER_SECOND));
        let restarts = plot
            .restart
            .filter(|(at, _)| tick == at * TICKS_PER_SECOND + plot.seed % TICKS_PER_SECOND);
        let quiet = second > run.stirred + QUIET_AFTER && restarts.is_none();
        if quiet && !on_the_second {
            continue;
        }
        let now = START.plus(Duration::from_millis(tick * 1000 / TICKS_PER_SECOND));
        if let Some((_, restart)) = restarts {
            run.restart(restart, now);
            run.stirred = second;
        }
        let befell = on_the_second && run.befall(second, now);
        if befell || now >= changes_at {
            run.cloud.advance(now);
        }
        if !quiet || second.is_multiple_of(10) {
            run.work(on_the_second.then_some(second), now);
        }
        run.scan(now);

        if run.ending.note(&mut run.cloud.world) || befell {
            run.stirred = second;
        }
        if run.stirred == second || now >= changes_at {
            run.cloud.record(now);
            changes_at = run.cloud.next_change();
        }
        if second <= last_demand || !run.cloud.world.pending.is_empty() {
            run.ending.placed_after = second;
        } else if second > run.ending.placed_after + AFTERMATH {
            run.ending.all_placed = true;
            break;
        }
    }
    run.ending.bought = run.cloud.world.launched;
    run.ending.removed_by_us += run.cloud.trimmed;
    run.ending
}

fn autoscaler(plot: &Plot, start: Timestamp) -> Autoscaler {
    let mut autoscaler = Autoscaler::new(plot.release, flags(plot), plot.seed, start);
    autoscaler.balances = plot.balancing != Balancing::Off;
    autoscaler
}

impl Run<'_> {
    /// What the plot has in store for this second. Returns whether there was anything.
    fn befall(&mut self, second: u64, now: Timestamp) -> bool {
        let (plot, is_now) = (self.plot, |at: Option<u64>| at == Some(second));
        let waiting = self.cloud.world.pending.len();
        for (_, pods) in plot.waves.iter().filter(|(at, _)| *at == second) {
            self.cloud.world.add_pods(*pods, now);
            self.cloud.world.pending.iter_mut().for_each(|pod| pod.spread = plot.spread);
        }
        if is_now(plot.reclaimed_at) {
            self.ending.reclaimed =
                self.cloud.world.groups[0].live().saturating_sub(plot.busy_spot);
            self.cloud.reclaim(now);
        }
        let arrived = self.cloud.world.pending.len() > waiting;
        if arrived && plot.frequent_loops {
            self.autoscaler.wake(now.plus(Duration::from_secs(2)));
        }
        if is_now(plot.spot_returns_at) {
            self.cloud.world.room.clear();
        }
        if is_now(plot.pods_deleted_at) {
            self.cloud.world.pending.clear();
        }
        arrived || is_now(plot.reclaimed_at)
    }

    fn restart(&mut self, restart: Restart, now: Timestamp) {
        if restart == Restart::LeaderChange {
            self.ending.forgotten = self.autoscaler.awaited(&self.cloud.world);
            self.leads_from = now.plus(Duration::from_secs(ELECTION));
            self.autoscaler = autoscaler(self.plot, self.leads_from);
            self.processes.reverse();
        } else if let Some(process) = self.processes.first_mut() {
            let disk = process.disk.as_ref().filter(|_| restart == Restart::Crash);
            let up_from = now.plus(Duration::from_secs(1 + self.plot.seed / 2 % 4));
            *process = Process::start(self.plot, disk, &self.cloud.world, up_from);
        }
    }

    /// `second` is given on the second.
    fn work(&mut self, second: Option<u64>, now: Timestamp) {
        for (replica, process) in
            self.processes.iter_mut().enumerate().filter(|(_, one)| one.up_from <= now)
        {
            if let Some(second) = second {
                process.poll(&mut self.cloud, now);
                // Only the last of each second's saves can be read again.
                if self.plot.restart.is_some_and(|(at, _)| (at - 1..=at).contains(&second)) {
                    process.save();
                }
                if second.is_multiple_of(2) || now.after(process.up_from) < Duration::from_secs(1) {
                    process.share(&mut self.holds, now);
                }
                if self.plot.status_is_read && second.is_multiple_of(5) && now >= self.leads_from {
                    process.engine.ca_status_read(self.autoscaler.status(), now);
                }
            }
            process.hand_over(self.plot, &mut self.cloud, &mut self.holds, now);
            if !process.is_idle() {
                self.stirred = now.after(START).as_secs();
            }
            self.ending.hear(replica, &mut process.engine, now);
        }
    }

    fn scan(&mut self, now: Timestamp) {
        let Some(request) = self.autoscaler.scan(&mut self.cloud.world, now) else { return };
        let reply = self.ask(&request, now);
        self.ending.unheld |= reply.is_none();
        self.autoscaler.act(&mut self.cloud.world, &request, reply.as_deref(), now);
        if self.plot.frequent_loops && reply.is_none_or(|picks| !picks.is_empty()) {
            self.autoscaler.wake(now);
        }
    }

    fn ask(&mut self, request: &ScaleUpRequest, now: Timestamp) -> Option<Vec<GroupId>> {
        let Some(process) = self.processes.first_mut() else {
            return Some(vec![request.candidates[0].group.clone()]);
        };
        // It listens once it has read the holds and the groups.
        if now < process.up_from || process.engine.state().groups.is_empty() {
            return None;
        }
        process.watch_nodes(&self.cloud.world, now);
        let decision = process.engine.answer(request.clone(), now);
        process.share(&mut self.holds, now);
        process.hand_over(self.plot, &mut self.cloud, &mut self.holds, now);
        if !process.is_idle() {
            self.stirred = now.after(START).as_secs();
        }
        self.ending.hear(0, &mut process.engine, now);
        let waited = |pod: &Pod| now.after(pod.since).as_secs() >= 90 - self.plot.scan_interval;
        self.ending.outwaited |= decision.hold.is_none()
            && self.ending.was_held
            && self.cloud.world.pending.iter().any(waited);
        self.ending.was_held = decision.hold.is_some();
        Some(decision.picks.clone())
    }
}
