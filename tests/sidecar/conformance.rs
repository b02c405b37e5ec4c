//! The same scenarios on every cloud.

use std::time::Duration;

use spot_expander_testkit::cloud::{
    FakeCloud, Fault, Group, Kind, Mixed, NO_CAPACITY, on_demand, spot,
};
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::{Setup, Sidecar};

macro_rules! on_every_cloud {
    ($($scenario:ident),* $(,)?) => {
        on_every_cloud!(@one "aws" aws Aws: $($scenario)*);
        on_every_cloud!(@one "azure" azure Azure: $($scenario)*);
        on_every_cloud!(@one "gcp" gcp Gcp: $($scenario)*);
    };
    (@one $feature:literal $module:ident $kind:ident: $($scenario:ident)*) => {
        #[cfg(feature = $feature)]
        mod $module {$(
            #[tokio::test]
            async fn $scenario() {
                super::$scenario(super::Kind::$kind).await;
            }
        )*}
    };
}

on_every_cloud![
    the_cheapest_wins_through_short_and_empty_pages,
    a_stock_out_moves_the_pick_until_its_backoff_ends,
    a_failure_from_before_the_start_counts,
    a_spot_quota_covers_other_families_and_zones_but_not_on_demand,
    a_price_cap_under_the_market_excludes,
    throttling_is_told_from_denial_and_neither_changes_a_pick,
    an_expired_token_is_replaced,
    a_hung_or_garbled_cloud_leaves_every_option_until_it_answers,
    a_poor_forecast_weighs_only_when_asked_for,
    a_group_that_is_being_deleted_hides_no_other,
    a_price_list_longer_than_its_rate_limit_allows_is_read_in_turns,
];

const NAMES: [&str; 3] = ["cheap", "dear", "od"];

struct Words {
    types: [&'static str; 2],
    no_capacity: &'static str,
    spot_quota: &'static str,
    forecast_call: &'static str,
}

fn words(kind: Kind) -> Words {
    match kind {
        Kind::Aws => Words {
            types: ["m5.large", "c5.large"],
            no_capacity: NO_CAPACITY,
            spot_quota: "Max spot instance count exceeded",
            forecast_call: "GetSpotPlacementScores",
        },
        Kind::Azure => Words {
            types: ["Standard_D2s_v5", "Standard_F2s_v2"],
            no_capacity: "ZonalAllocationFailed: There is no room for this size in this zone.",
            spot_quota: "OperationNotAllowed: This would exceed the LowPriorityCores quota.",
            forecast_call: "PlacementScores",
        },
        Kind::Gcp => Words {
            types: ["n2-standard-2", "e2-standard-2"],
            no_capacity: "ZONE_RESOURCE_POOL_EXHAUSTED: The zone has no room.",
            spot_quota: "QUOTA_EXCEEDED: Quota 'PREEMPTIBLE_CPUS' exceeded.",
            forecast_call: "capacity",
        },
    }
}

async fn cloud(kind: Kind, edit_cheap: impl FnOnce(Group) -> Group) -> FakeCloud {
    let [first, second] = words(kind).types;
    let cheap = edit_cheap(spot("cheap", first, 'a', 0.032));
    FakeCloud::of(kind, [cheap, spot("dear", second, 'b', 0.048), on_demand("od", first, 0.096)])
        .await
}

async fn pick(cloud: &FakeCloud, sidecar: &Sidecar, first_pod: u32) -> Vec<String> {
    let reply =
        sidecar.ask(&offer(&NAMES.map(|name| cloud.id(name))).pods(first_pod..first_pod + 4)).await;
    reply.iter().map(|id| id.rsplit('/').next().unwrap().to_owned()).collect()
}

/// Started, with every group known and priced.
async fn ready(cloud: &FakeCloud, setup: Setup) -> Sidecar {
    let sidecar = setup.start().await;
    pick(cloud, &sidecar, 0).await;
    for name in NAMES {
        sidecar.priced(&cloud.id(name)).await;
    }
    sidecar
}

async fn has_problem(sidecar: &Sidecar, outcome: &str) -> bool {
    sidecar.json("/v1/groups").await["problems"]
        .as_array()
        .unwrap()
        .iter()
        .any(|problem| problem["outcome"] == outcome)
}

async fn the_cheapest_wins_through_short_and_empty_pages(kind: Kind) {
    let cloud = cloud(kind, |group| group).await;
    cloud.account().page = 1;
    cloud.account().empty_pages = true;
    cloud.resize("dear", 3);
    let sidecar = ready(&cloud, Setup::new(&cloud).config("polling: {groups: 1s}")).await;
    for (name, price) in NAMES.into_iter().zip(["spot 0.0320", "spot 0.0480", "on-demand 0.0960"]) {
        assert_eq!(sidecar.priced(&cloud.id(name)).await, price);
    }
    sidecar.until_group(&cloud.id("dear"), "live", 3).await;
    assert_eq!(pick(&cloud, &sidecar, 0).await, ["cheap"]);
}

async fn a_stock_out_moves_the_pick_until_its_backoff_ends(kind: Kind) {
    let cloud = cloud(kind, |group| group.failing("Failed", words(kind).no_capacity)).await;
    let sidecar = ready(
        &cloud,
        Setup::new(&cloud).config("backoff: {capacity: {initial: 15s}, halfLife: 5s}"),
    )
    .await;
    assert_eq!(pick(&cloud, &sidecar, 0).await, ["cheap"]);
    cloud.resize("cheap", 2);
    sidecar.until_group(&cloud.id("cheap"), "verdict", "backed-off").await;
    assert_eq!(pick(&cloud, &sidecar, 0).await, ["dear"]);

    cloud.resize("cheap", 0);
    sidecar.until_logged("has ended").await;
    assert_eq!(pick(&cloud, &sidecar, 10).await, ["cheap"]);
}

async fn a_failure_from_before_the_start_counts(kind: Kind) {
    let cloud = cloud(kind, |group| group.logged("Failed", words(kind).no_capacity, 40)).await;
    let sidecar = ready(&cloud, Setup::new(&cloud)).await;
    sidecar.until_group(&cloud.id("cheap"), "verdict", "backed-off").await;
    assert_eq!(pick(&cloud, &sidecar, 10).await, ["dear"]);
}

async fn a_spot_quota_covers_other_families_and_zones_but_not_on_demand(kind: Kind) {
    let cloud = cloud(kind, |group| group.failing("Failed", words(kind).spot_quota)).await;
    let sidecar = ready(&cloud, Setup::new(&cloud)).await;
    pick(&cloud, &sidecar, 0).await;
    cloud.resize("cheap", 2);
    sidecar.until_group(&cloud.id("dear"), "verdict", "backed-off").await;
    assert_eq!(pick(&cloud, &sidecar, 10).await, ["od"]);
    assert_eq!(sidecar.group(&cloud.id("od")).await["verdict"], "eligible");
}

/// GCP has no cap of its own, so there it is the ceiling.
async fn a_price_cap_under_the_market_excludes(kind: Kind) {
    let cloud = cloud(kind, |group| group).await;
    cloud.group("dear").versions[0].cap = Some(0.04);
    let (config, verdict) = if kind == Kind::Gcp {
        ("prices: {ceiling: 0.04}", "over-ceiling")
    } else {
        ("", "cap-under-market")
    };
    let sidecar = ready(&cloud, Setup::new(&cloud).config(config)).await;
    assert_eq!(sidecar.group(&cloud.id("dear")).await["verdict"], verdict);
    sidecar.until_group(&cloud.id("cheap"), "verdict", "eligible").await;
}

async fn throttling_is_told_from_denial_and_neither_changes_a_pick(kind: Kind) {
    for (fault, outcome, other) in
        [(Fault::Throttle, "throttled", "denied"), (Fault::Deny, "denied", "throttled")]
    {
        let cloud = cloud(kind, |group| group).await;
        let sidecar = ready(&cloud, Setup::new(&cloud).config("polling: {groups: 1s}")).await;
        cloud.fault("*", fault);
        eventually(outcome, async || has_problem(&sidecar, outcome).await).await;
        assert!(!has_problem(&sidecar, other).await);
        assert_eq!(pick(&cloud, &sidecar, 10).await, ["cheap"]);
    }
}

async fn an_expired_token_is_replaced(kind: Kind) {
    let cloud = cloud(kind, |group| group).await;
    let life = Duration::from_secs(15);
    cloud.account().token_life = life;
    let setup = Setup::new(&cloud).config("polling: {groups: 1s}").without_env("AWS_ACCESS_KEY_ID");
    let sidecar = ready(
        &cloud,
        setup.env(
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            &format!("http://{}/credentials", cloud.address),
        ),
    )
    .await;
    tokio::time::sleep(life).await;
    cloud.resize("od", 3);
    sidecar.until_group(&cloud.id("od"), "desired", 3).await;
    assert!(cloud.calls("token") > 1);
}

async fn a_hung_or_garbled_cloud_leaves_every_option_until_it_answers(kind: Kind) {
    for fault in [Fault::Hang, Fault::Garble] {
        let cloud = cloud(kind, |group| group).await;
        cloud.fault("*", fault);
        let sidecar = Setup::new(&cloud).config("polling: {groups: 1s}").start().await;
        assert_eq!(sidecar.get("/readyz").await, "ok\n");
        assert_eq!(pick(&cloud, &sidecar, 0).await.len(), NAMES.len(), "{fault:?}");
        eventually("the fault shows", async || has_problem(&sidecar, "failed").await).await;

        cloud.account().faults.clear();
        eventually("picks resume", async || pick(&cloud, &sidecar, 0).await == ["cheap"]).await;
    }
}

async fn a_poor_forecast_weighs_only_when_asked_for(kind: Kind) {
    let cloud = cloud(kind, |group| group.with(|group| group.scarce = true)).await;
    if kind == Kind::Aws {
        let types = ["m5.large", "m5a.large", "m5d.large"].map(|name| (name, None)).into();
        cloud.group("cheap").mixed = Some(Mixed { percent: Some(0), types, ..Mixed::default() });
    }
    let indifferent = ready(&cloud, Setup::new(&cloud)).await;
    let heeding = ready(&cloud, Setup::new(&cloud).config("availabilityWeight: 50%")).await;
    eventually("the forecast moves the pick", async || pick(&cloud, &heeding, 0).await == ["dear"])
        .await;
    assert_eq!(pick(&cloud, &indifferent, 0).await, ["cheap"]);

    // One question for each spot group, but none on AWS for the one with a single type.
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert!(cloud.calls(words(kind).forecast_call) <= if kind == Kind::Aws { 1 } else { 2 });
}

async fn a_group_that_is_being_deleted_hides_no_other(kind: Kind) {
    let deleting = |group: &mut Group| (group.desired, group.deleting) = (1, true);
    let cloud = cloud(kind, |cheap| cheap.with(deleting)).await;
    let sidecar = ready(&cloud, Setup::new(&cloud)).await;
    sidecar.until_group(&cloud.id("dear"), "verdict", "eligible").await;
}

async fn a_price_list_longer_than_its_rate_limit_allows_is_read_in_turns(kind: Kind) {
    let cloud = cloud(kind, |group| group).await;
    // Each list then has three pages.
    let (call, rows) = match kind {
        Kind::Aws => ("DescribeSpotPriceHistory", 1),
        Kind::Azure => ("RetailPrices", 10),
        Kind::Gcp => ("skus", 6),
    };
    let third = (words(kind).types[0].into(), "us-east-1c".into(), "Linux/UNIX");
    cloud.account().spot_prices.insert(third, 0.032);
    cloud.account().page = rows;
    cloud.fault(call, Fault::Ration);
    let sidecar = ready(&cloud, Setup::new(&cloud)).await;
    assert_eq!(sidecar.priced(&cloud.id("dear")).await, "spot 0.0480");
    assert!(cloud.calls(call) > 3);
}
