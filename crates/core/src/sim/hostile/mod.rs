//! The real engine and hand-over state machine in a world that lies to them, from a seed that
//! replays exactly. docs/testing.md says what is injected, and what must hold.

mod cloud;
mod ending;
mod plot;
mod process;
mod run;
mod shapes;

use std::{env, thread};

use jiff::Timestamp;
use plot::Plot;
use run::play;

const LISTED: usize = 100;
/// At most one seed in this many may buy any node too many. None may buy twice.
const RARE: u64 = 10_000;
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// `HOSTILE_SEEDS` is a count, or a range such as `7..8`.
#[test]
fn no_seed_loses_a_machine_buys_twice_or_strands_a_pod() {
    let given = env::var("HOSTILE_SEEDS").unwrap_or("150".into());
    let (first, end) = given.split_once("..").unwrap_or(("0", &given));
    let (first, end): (u64, u64) = (first.parse().unwrap(), end.parse().unwrap());
    let threads = thread::available_parallelism().unwrap().get();
    let tallies: Vec<Tally> = thread::scope(|scope| {
        let share = |offset| scope.spawn(move || tally((first + offset..end).step_by(threads)));
        let running: Vec<_> = (0..threads as u64).map(share).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let mut failed: Vec<_> = tallies.iter().flat_map(|tally| &tally.failed).collect();
    let overbought: Vec<_> = tallies.iter().flat_map(|tally| &tally.overbought).collect();
    if overbought.len() as u64 > (end - first) / RARE {
        failed.extend(&overbought);
    }
    failed.sort();
    let total = |of: fn(&Tally) -> u64| tallies.iter().map(of).sum::<u64>();
    if let Some((seed, _)) = failed.first() {
        let plot = Plot::of(*seed);
        let listed =
            failed.iter().take(LISTED).map(|(seed, fault)| format!("seed {seed}: {fault}\n"));
        panic!(
            "{} seeds failed\n{}{plot:?}\n{}",
            failed.len(),
            listed.collect::<String>(),
            play(&plot, true).timeline()
        );
    }
    println!(
        "{} seeds passed, {} with a raise of ours. These {} bought too many: {:?}\nCounted apart:",
        end - first,
        total(|tally| tally.handed_over),
        overbought.len(),
        overbought.iter().map(|(seed, _)| seed).collect::<Vec<_>>()
    );
    for (index, cause) in EXCUSES.iter().enumerate() {
        let sum = |of: fn(&Excused) -> u64| {
            tallies.iter().map(|tally| of(&tally.excused[index])).sum::<u64>()
        };
        println!(
            "  {cause}: {} seeds, and {} lost a machine",
            sum(|excused| excused.seeds),
            sum(|excused| excused.lost)
        );
    }
    assert!(total(|tally| tally.handed_over) * 2 >= end - first || end - first < 10);
}

#[derive(Default)]
struct Tally {
    failed: Vec<(u64, String)>,
    overbought: Vec<(u64, String)>,
    handed_over: u64,
    excused: [Excused; EXCUSES.len()],
}

#[derive(Default)]
struct Excused {
    seeds: u64,
    lost: u64,
}

/// What can't be closed from outside cluster-autoscaler or the cloud.
const EXCUSES: [&str; 3] = [
    "cluster-autoscaler is too old to hold",
    "it scaled up while no replica of ours was up",
    "a launch left the size unchanged, and our process changed or could not hold",
];

fn tally(seeds: impl Iterator<Item = u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let plot = Plot::of(seed);
        let ending = play(&plot, true);
        tally.failed.extend(ending.fault(&plot).map(|fault| (seed, fault)));
        let surplus = ending.surplus(&plot);
        tally.overbought.extend(
            (surplus > 0).then(|| (seed, format!("too many nodes were bought: {surplus}"))),
        );
        tally.handed_over += u64::from(ending.handed_over);
        let old = !plot.release.honours_holds();
        let cases = [
            (old, ending.removed_by_autoscaler),
            (ending.unheld && !old, ending.removed_by_autoscaler),
            (plot.may_leave_a_launch_unfinished(), ending.removed_by_us),
        ];
        for (excused, (applies, lost)) in tally.excused.iter_mut().zip(cases) {
            excused.seeds += u64::from(applies);
            excused.lost += u64::from(applies && lost > 0);
        }
    }
    tally
}
