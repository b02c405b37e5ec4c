//! `simulate`, on small inputs whose answers can be worked out on paper.

use std::fs;
use std::path::Path;
use std::process::Output;

use serde_json::{Value, json};
use spot_expander_testkit::sidecar::{command, text};
use spot_expander_testkit::{assert_says, manifests};

/// Four pods for ten hours, while the only spot group is dry.
const OUTAGE: &str = "\
duration: 10h
groups:
  - { name: spot, purchase: spot, price: 0.1, outages: [{ from: 0s, for: 1d }] }
  - { name: od, purchase: on-demand, price: 1 }
demand:
  levels: [{ from: 0s, pods: 4 }]
";

fn simulate(files: &[(&str, &str)], arguments: &str) -> (Output, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(dir.path().join(name), content).unwrap();
    }
    (command().current_dir(&dir).arg("simulate").args(arguments.split(' ')).output().unwrap(), dir)
}

fn figures(files: &[(&str, &str)], arguments: &str) -> Vec<Value> {
    let (output, _) = simulate(files, &format!("--json {arguments}"));
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn trace(data: &[u32]) -> String {
    json!({"metadata": {"gap_seconds": 3600}, "data": data}).to_string()
}

#[test]
fn one_dry_group_costs_the_autoscaler_a_minute_us_seconds_and_the_oracle_one_scan() {
    let all = figures(&[("s.yaml", OUTAGE)], "s.yaml");
    let names: Vec<_> = all.iter().map(|summary| summary["policy"].as_str().unwrap()).collect();
    assert_eq!(
        names,
        ["random", "priority", "priority-tuned", "rank", "handover", "oracle", "least-waste"]
    );
    // With frequent loops, the one after a scale-up puts the later ones off by a quarter of a second.
    for (one, (failover, failed)) in
        all[1..].iter().zip([(65.25, 1), (65.0, 1), (65.0, 1), (9.0, 1), (15.0, 0)])
    {
        assert_eq!(
            (&one["p95_failover_s"], &one["failed_launches"]),
            (&json!(failover), &json!(failed)),
            "{one}"
        );
        // Two nodes at 1 an hour, from their launch on.
        let cost = 2.0 * (10.0 - failover / 3600.0);
        assert!(
            (one["cost"].as_f64().unwrap() - cost).abs() < 1e-9 && one["spot_share"] == 0.0,
            "{one}"
        );
    }
}

#[test]
fn a_seed_repeats_and_another_differs() {
    let run = |seed| figures(&[], &format!("--policy random,handover --seed {seed}"));
    let first = run(1);
    assert!(first == run(1) && first != run(2));
}

#[test]
fn regions_are_separate_clusters_and_their_results_are_pooled() {
    let (up, down) = (trace(&[1; 100]), trace(&[0; 100]));
    let share = |files: &[_]| {
        figures(files, "--traces . --policy oracle")[0]["spot_share"].as_f64().unwrap()
    };
    assert!(share(&[("us-east-1a_v100_1.json", &up), ("us-east-1b_v100_1.json", &down)]) > 0.999);
    assert!(
        (0.4..0.6).contains(&share(&[
            ("us-east-1a_v100_1.json", &up),
            ("us-west-2a_v100_1.json", &down)
        ]))
    );
}

#[test]
fn a_fall_in_room_takes_only_some_machines_and_a_launch_fills_only_what_is_left() {
    let scenario = OUTAGE
        .replace("from: 0s, for: 1d", "from: 5h, for: 1d, room: 3")
        .replace("pods: 4", "pods: 8");
    let one = &figures(&[("s.yaml", &scenario)], "s.yaml --policy priority")[0];
    assert_eq!(
        [&one["interrupted_pods"], &one["worst_five_minute_loss"]],
        [&json!(2), &json!(0.25)]
    );

    let from_the_start = scenario.replace("from: 5h", "from: 0s");
    let one = &figures(&[("s.yaml", &from_the_start)], "s.yaml --policy priority")[0];
    assert!((one["spot_share"].as_f64().unwrap() - 0.75).abs() < 0.001, "{one}");
    // Six pods wait 60 s for a scan and their nodes, and two 110.25 s, as those launch after a refresh.
    assert!((one["pending_pod_hours"].as_f64().unwrap() * 3600.0 - 580.5).abs() < 1e-6, "{one}");
}

#[test]
fn a_trace_that_counts_machines_limits_a_pool_and_one_that_says_yes_does_not() {
    for (machines, said, share) in
        [(1, "only yes or no", 0.99..1.01), (2, "count machines", 0.05..0.2)]
    {
        let files = [("us-east-1a_v100_1.json", &*trace(&[machines; 200]))];
        assert_says(text(&simulate(&files, "--traces . --policy oracle").0.stdout), &[said]);
        assert!(share.contains(
            &figures(&files, "--traces . --policy oracle")[0]["spot_share"].as_f64().unwrap()
        ));
    }
}

#[test]
fn work_that_is_done_again_is_paid_for() {
    let cost = |restart: &str| {
        let scenario = format!(
            "duration: 20d\nrestartCost: {restart}\ndemand: {{jobs: {{every: 10m, maxPods: 4, runFor: 2h}}}}
groups: [{{name: spot, purchase: spot, price: 1, podsPerNode: 1, randomOutages: {{up: 2h, down: 1s}}}}]"
        );
        figures(&[("s.yaml", &scenario)], "s.yaml --policy priority")[0]["cost"].as_f64().unwrap()
    };
    // A quarter of an hour in every two, or less for a pod that has only just started.
    assert!((1.06..1.14).contains(&(cost("15m") / cost("0s"))));
}

#[test]
fn an_under_used_node_is_removed_once_its_pods_fit_elsewhere() {
    let scenario = "duration: 10h
groups: [{name: od, purchase: on-demand, price: 1, podsPerNode: 8}]
demand: {podSizes: [3], jobs: {every: 10m, maxPods: 2, runFor: 2h}}";
    let evictions = |scenario: &str| {
        figures(&[("s.yaml", scenario)], "s.yaml --policy least-waste")[0]["evictions"]
            .as_u64()
            .unwrap()
    };
    assert!(evictions(scenario) > 0 && evictions(&scenario.replace("[3]", "[4]")) == 0);
}

/// The cost and the worst loss of the second policy, over those of the first.
fn against_priority(scenario: &str, policy: &str) -> [f64; 2] {
    let month = fs::read_to_string(manifests::path("docs/scenarios").join(scenario)).unwrap();
    let both = figures(
        &[("s.yaml", &month.replace("30d", "10d"))],
        &format!("s.yaml --policy priority,{policy}"),
    );
    ["cost", "worst_five_minute_loss"]
        .map(|key| both[1][key].as_f64().unwrap() / both[0][key].as_f64().unwrap())
}

#[test]
fn ranking_follows_prices_spreads_over_like_pools_and_costs_long_lived_pods_nothing() {
    assert!(against_priority("moving-prices.yaml", "rank")[0] < 0.99);
    assert!(against_priority("long-lived.yaml", "rank")[0] < 1.01);
    let [cost, loss] = against_priority("six-pools.yaml", "rank");
    assert!(cost < 1.03 && loss <= 0.5, "{cost} {loss}");
}

#[test]
fn a_malformed_file_is_named_with_its_cause() {
    let scenario = |from, to| ("s.yaml", OUTAGE.replace(from, to), "s.yaml");
    let traced = |content: &str| ("us-east-1a_v100.json", content.to_owned(), "--traces .");
    for ((name, content, arguments), cause) in [
        (scenario("price: 1 ", "prize: 1 "), "`prize`"),
        (scenario("name: od", "name: spot"), "two groups are named \"spot\" at line 4"),
        (scenario("10h", "10 years"), "from 0s to 400d"),
        (scenario("pods: 4", "pods: 4000000"), "more than 10000 pods"),
        (traced("{\"data\": [1, 0"), "EOF"),
        (traced("{\"data\": [1]}"), "missing field `metadata`"),
        (traced(&trace(&[1, 9]).replace('9', "0.9")), "data[1] is 0.9"),
        (scenario("levels", "podSizes: [3]\n  levels"), "size 3 fits no node"),
        (scenario("name: od", "name: od, zone: a, zones: [b]"), "not both"),
        (traced(&trace(&[])), "from one tick"),
        (traced(&trace(&[1]).replace("3600", "0")), "gap_seconds"),
        (("notes.json", trace(&[1]), "--traces ."), "ZONE_TYPE.json"),
    ] {
        let (output, _) = simulate(&[(name, &content)], arguments);
        assert_eq!(output.status.code(), Some(1));
        assert_says(text(&output.stderr), &[name, cause]);
    }
}

#[test]
fn the_plot_has_each_panel_and_keeps_a_groups_name_as_text() {
    let (output, dir) = simulate(
        &[("s.yaml", &OUTAGE.replace("name: spot", r#"name: "<b>&\uFFFF""#))],
        "s.yaml --plot p.svg",
    );
    assert!(text(&output.stdout).lines().all(|line| line.chars().count() <= 100));
    let picture = fs::read_to_string(dir.path().join("p.svg")).unwrap();
    assert_says(
        &picture,
        &["availability", "Picks", "Waiting pods", "Cost against wait", "&lt;b&gt;&amp;"],
    );
    assert!(!picture.contains('\u{ffff}'));
}

#[test]
fn a_mixed_group_pays_for_each_market_and_pool_after_the_configs_overrides() {
    let scenario = "\
duration: 100h
groups:
  - { name: cheap, purchase: spot, price: 0.01, priority: 1 }
  - name: mixed
    purchase: spot
    priority: 2
    types: [m5.large, m6i.large]
    price: 0.3
    prices: [{ purchase: spot, type: m6i.large, price: 0.2 }]
    onDemand: { base: 1, price: 1 }
demand:
  levels: [{ from: 0s, pods: 6 }]
";
    for (config, hourly) in
        [("", 1.4), ("prices: {overrides: [{purchase: on-demand, discount: 50%}]}", 0.9)]
    {
        let files = [("s.yaml", scenario), ("c.yaml", config)];
        let run = figures(&files, "s.yaml --config c.yaml --policy priority").remove(0);
        let error = |key: &str, right: f64| (run[key].as_f64().unwrap() / right - 1.0).abs();
        assert!(error("cost", 100.0 * hourly) + error("spot_share", 2.0 / 3.0) < 0.01, "{run}");
    }
}

#[test]
fn the_documented_scenario_runs() {
    let example = manifests::example("docs/simulation.md");
    assert!(
        figures(&[("s.yaml", &example)], "s.yaml --policy rank")[0]["scale_ups"].as_u64()
            > Some(10)
    );
}

#[test]
fn returning_evicts_each_pod_once_and_saves_from_the_end_of_the_grace_period_on() {
    let files = [
        ("s.yaml", &*OUTAGE.replace("for: 1d", "for: 1h")),
        ("c.yaml", "rebalance: { return: { mode: grace, after: 2h }, dryRun: true }"),
    ];
    let all = figures(&files, "s.yaml --config c.yaml");
    let (stays, returns) = (&all[4], &all[6]);
    assert_eq!(
        [&stays["evictions"], &returns["evictions"], &returns["policy"]],
        [&json!(0), &json!(4), &json!("return")]
    );
    // Two nodes at 1 for two hours and the autoscaler's ten minutes, and two at 0.1 for eight.
    assert!((5.9..6.2).contains(&returns["cost"].as_f64().unwrap()), "{returns}");
}

#[test]
fn over_the_lunch_dip_decay_keeps_the_nodes_that_its_curve_says() {
    let dip = fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/scenarios/lunch-dip.yaml"),
    )
    .unwrap();
    let (output, _) = simulate(&[("s.yaml", &dip)], "s.yaml --policy handover,decay");
    // What is gone after 45 minutes was released by minute 35: 50 × 2^(−35/60) leaves 34 of 50, not 15.
    assert_says(text(&output.stdout), &["decay avoids 19 of 85 launches for an extra cost of"]);
}
