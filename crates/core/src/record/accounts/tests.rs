mod savings;
mod waits;

use super::*;
use crate::engine::tests::fixtures::{NO_CAPACITY, Scene, on_demand, spot};
use crate::model::{HourlyPrice, Interruption};
use crate::state::{Cause, Credit, Savings};

/// Four spot nodes at 0.03 and one on-demand at 0.10, which is 0.22 an hour.
fn fleet() -> Scene {
    let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)]);
    scene.resize("spot", 4).launch("spot", 4).resize("od", 1).launch("od", 1);
    scene
}

fn run(scene: &mut Scene, minutes: u32) -> Usage {
    scene.engine.account(scene.now);
    for _ in 0..minutes {
        let now = scene.wait(60).now;
        scene.engine.account(now);
    }
    scene.state().ledger.total()
}

/// Returns what the cluster then has.
fn share(scene: &mut Scene, stored: &SharedLedger) -> SharedLedger {
    let shared =
        scene.engine.share_ledger(serde_json::from_value(serde_json::json!(stored)).unwrap());
    scene.engine.ledger_stored();
    shared
}

fn cents(amount: f64) -> i64 {
    (amount * 100.0).round() as i64
}

#[test]
fn a_day_is_billed_by_the_hour_and_its_slices_stay_few_and_add_up() {
    let mut scene = fleet();
    let total = run(&mut scene, 24 * 60);
    assert_eq!(
        [total.cost, total.on_demand_cost, total.spot_share().unwrap()].map(cents),
        [528, 1200, 80]
    );
    let slices = &scene.state().ledger.slices;
    assert!(!total.estimated && (60..=121).contains(&slices.len()));
    assert_eq!(cents(slices.iter().map(|slice| slice.cost).sum()), 528);
}

#[test]
fn a_machine_is_billed_from_when_it_is_seen_and_not_from_the_entry_before() {
    let mut scene = fleet();
    run(&mut scene, 0);
    let now = scene.wait(45).resize("od", 2).launch("od", 1).wait(15).now;
    scene.engine.account(now);
    assert_eq!((scene.state().ledger.total().node_hours * 3600.0).round() as u32, 5 * 60 + 15);
}

#[test]
fn a_groups_own_price_is_not_taken_for_that_of_the_other_purchase_type() {
    let mut scene = fleet();
    for (id, price) in [("spot", "0.02"), ("od", "0.09")] {
        scene.edit(id, |group| group.tags.price = HourlyPrice::quoted_as(price));
    }
    let total = run(&mut scene, 60);
    assert_eq!([total.cost, total.on_demand_cost].map(cents), [17, 49]);
    let picker = scene.picker();
    assert_eq!(cents(picker.prices().premium(picker.state.group(&"od".into()).unwrap())), 6);
}

#[test]
fn each_machine_is_billed_as_its_own_type_and_a_guess_is_marked() {
    let mut scene = Scene::new([
        spot("mix", "m5.large", "a", 0.03),
        spot("c", "c5.large", "a", 0.05),
        on_demand("od", 0.1),
    ]);
    let running = |kind: &str, count| ((kind.into(), "a".into()), count);
    scene.launch("mix", 3).edit("mix", |group| {
        group.running = [running("m5.large", 1), running("c5.large", 2)].into();
    });
    let total = run(&mut scene, 60);
    // No on-demand c5.large is quoted.
    assert_eq!((cents(total.cost), total.estimated), (13, true));
}

#[test]
fn a_time_in_which_nothing_could_be_read_is_left_out() {
    let mut scene = fleet();
    run(&mut scene, 60);
    let now = scene.wait_unread(3600).now;
    scene.engine.account(now);
    assert_eq!(cents(run(scene.wait(0), 60).cost), 44);
    let ledger = &scene.state().ledger;
    let period = ledger.period.clone().unwrap();
    assert_eq!(
        (period.end.after(period.start).as_secs(), ledger.covered_seconds as u64),
        (10_800, 7200)
    );
}

#[test]
fn an_outage_its_waits_and_its_fallback_are_counted_once_by_two_replicas_and_a_new_pod() {
    let (mut asked, mut standby) = (fleet(), fleet());
    run(&mut asked, 0);
    let mut stored = share(&mut asked, &SharedLedger::default());
    asked.ask();
    asked.resize("spot", 6).wait(5).fail("spot", NO_CAPACITY).wait(15).resize("spot", 4).ask();
    asked.resize("od", 3).launch("od", 2).wait(40);
    standby.wait(60).resize("od", 3).launch("od", 2);
    for _ in 0..60 {
        for replica in [&mut asked, &mut standby] {
            run(replica, 1);
            stored = share(replica, &stored);
        }
    }
    let mut new_pod = Scene::new([]);
    (new_pod.now, new_pod.cloud) = (asked.now, asked.cloud.clone());
    stored = share(&mut new_pod, &stored);
    share(new_pod.wait(0), &stored);

    let (total, state) = (run(&mut new_pod, 0), new_pod.state());
    assert_eq!([total.cost, total.fallback_extra_cost, total.outages].map(cents), [43, 14, 100]);
    let Tally { pods, longest_wait_seconds, failed_scale_ups, fallback_nodes, .. } =
        state.ledger.tally;
    assert_eq!(
        [pods, longest_wait_seconds, failed_scale_ups, fallback_nodes].map(|count| count as u32),
        [4, 60, 1, 2]
    );
    assert_eq!(state.fallbacks.groups().len(), 2);
}

#[test]
fn what_a_pod_entered_before_it_could_read_the_cluster_is_added() {
    let (mut old, mut new) = (fleet(), fleet());
    run(&mut old, 60);
    run(new.wait(7200), 60);
    share(&mut new, &share(&mut old, &SharedLedger::default()));
    assert_eq!(cents(run(&mut new, 0).cost), 44);
}

#[test]
fn in_shadow_each_raise_is_held_against_our_pick() {
    let mut scene = fleet();
    scene.settings().writes = WriteMode::Observe;
    scene.wait(60).ask_for(0..4);
    scene.resize("spot", 6).launch("spot", 2).wait(60).ask_for(4..8);
    scene.resize("od", 3).launch("od", 2).wait(60);
    assert_eq!(cents(run(&mut scene, 60).shadow_saving), 14);

    scene.fail("spot", NO_CAPACITY).wait(10).ask_for(8..12);
    scene.resize("spot", 8).wait(5).fail("spot", NO_CAPACITY).wait(5);
    let Tally { agreed, disagreed, avoidable_failures, .. } = scene.state().ledger.tally;
    assert_eq!([agreed, disagreed, avoidable_failures].map(|count| count as u32), [1, 2, 1]);
}

#[test]
fn a_balanced_scale_up_that_fails_is_not_held_against_an_earlier_one() {
    let mut scene = Scene::new([
        spot("cheap", "m5.large", "a", 0.03),
        spot("twin-a", "r5.large", "a", 0.05),
        spot("twin-b", "r5.large", "b", 0.05),
    ]);
    scene.settings().writes = WriteMode::Observe;
    scene.state().autoscaler.balancing = Some(crate::model::Balancing::default());
    scene.wait(60).ask_for(0..4);
    scene.resize("twin-b", 2).launch("twin-b", 2).wait(60).ask_for(4..8);
    scene.resize("twin-a", 1).wait(1).resize("twin-b", 3).wait(5);
    scene.fail("twin-a", NO_CAPACITY).fail("twin-b", NO_CAPACITY).wait(5);
    let Tally { failed_scale_ups, avoidable_failures, .. } = scene.state().ledger.tally;
    assert_eq!([failed_scale_ups, avoidable_failures].map(|count| count as u32), [2, 1]);
}

#[test]
fn an_outage_that_begins_between_two_pods_counts_once() {
    let (mut old, mut new) = (fleet(), fleet());
    run(&mut old, 1);
    let stored = share(&mut old, &SharedLedger::default());
    share(new.wait(70).resize("spot", 6).wait(5).fail("spot", NO_CAPACITY), &stored);
    assert_eq!(cents(run(&mut new, 1).outages), 100);

    let stored = share(&mut new, &stored);
    share(old.wait(80).resize("spot", 6).fail("spot", NO_CAPACITY), &stored);
    assert_eq!(cents(run(&mut old, 1).outages), 100);
}

#[test]
fn months_and_days_are_differences_of_the_whole() {
    let (mut ledger, start) =
        (Ledger::default(), "2027-01-15T08:00Z".parse::<Timestamp>().unwrap());
    let hourly = [("od".into(), Usage { cost: 0.22, ..Usage::default() })].into();
    for hour in 0..100 * 24 {
        let [from, to] = [hour, hour + 1].map(|hours| start.plus(Duration::from_hours(hours)));
        ledger.enter(from..to, &hourly);
    }
    let hours = |since: Option<&str>| -> Vec<_> {
        let since = since.map(|day| day.parse().unwrap());
        let months = ledger.calendar.months(&ledger.so_far().unwrap(), since).into_iter();
        months.map(|month| (month.total.cost / 0.22).round() as u32).collect()
    };
    assert_eq!(hours(None), [16 + 16 * 24, 28 * 24, 31 * 24, 24 * 24 + 8]);
    assert_eq!(hours(Some("2026-01-01")), hours(None));
    assert_eq!(hours(Some("2027-02-01")), hours(None)[1..]);
    assert_eq!(hours(Some("2027-03-30")), [2 * 24, 24 * 24 + 8]);
    assert_eq!(hours(Some("2027-05-01")), [0; 0]);
}

#[test]
fn a_lost_node_counts_once_though_a_new_pod_reads_of_it_again() {
    let (mut old, mut new) = (fleet(), fleet());
    let lost = [Interruption { machine: "spot/0".into(), at: old.now }];
    old.engine.interruptions_read(&"spot".into(), &lost, old.now);
    run(&mut old, 1);
    new.wait(70);
    new.engine.interruptions_read(&"spot".into(), &lost, new.now);
    share(&mut new, &share(&mut old, &SharedLedger::default()));
    assert_eq!(cents(run(&mut new, 3).lost_nodes), 100);
}

#[test]
fn the_largest_ledger_fits_a_config_map() {
    let name = |nth| format!("eks-{}-{nth}", "x".repeat(100));
    let mut scene = Scene::new((0..2000).map(|nth| spot(&name(nth), "m5.large", "a", 0.031)));
    for nth in 0..2000 {
        scene.launch(&name(nth), 1);
        let saved_by = Savings::only(Cause::Picks, 1.0 / 3.0);
        let credit = Credit { group: name(nth).as_str().into(), shadow: 0.0, saved_by };
        scene.state().ledger.credits.add(format!("{}/0", name(nth)).as_str().into(), credit);
    }
    run(&mut scene, 1);
    let size = serde_json::to_string(&share(&mut scene, &SharedLedger::default())).unwrap().len();
    // The calendar and the lost machines take up to 130 kB more.
    assert!(size < 850_000, "{size}");
}
