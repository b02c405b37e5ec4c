//! Reading groups and prices from AWS.

use serde_json::json;
use spot_expander_testkit::cloud::{FakeCloud, Fault, Mixed, Template, mixed, on_demand, spot};
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::{Setup, Sidecar};

const QUICK_POLLS: &str = "polling: {groups: 1s, spotPrices: 1s}";

#[tokio::test]
async fn spot_is_told_from_the_cloud_not_from_names() {
    let aws = FakeCloud::with([
        on_demand("eks-spot-1a2b", "m5.large", 0.096),
        spot("eks-9f8e", "m5.large", 'a', 0.035),
    ])
    .await;
    assert_eq!(
        Sidecar::on(&aws).await.ask(&offer(&["eks-spot-1a2b", "eks-9f8e"])).await,
        ["eks-9f8e"]
    );
}

#[tokio::test]
async fn a_cap_under_the_market_excludes_until_either_moves() {
    let capped =
        spot("capped", "m5.large", 'a', 0.019).with(|group| group.versions[0].cap = Some(0.010));
    let aws = FakeCloud::with([
        capped,
        spot("other", "c5.large", 'a', 0.015),
        on_demand("od", "m5.large", 0.096),
    ])
    .await;
    let sidecar = Setup::new(&aws).config(QUICK_POLLS).start().await;
    let set_market = |price| {
        aws.account()
            .spot_prices
            .insert(("m5.large".into(), "us-east-1a".into(), "Linux/UNIX"), price)
    };
    assert_eq!(sidecar.ask(&offer(&["capped", "od"])).await, ["od"]);

    set_market(0.009);
    sidecar.until_group("capped", "verdict", "eligible").await;
    set_market(0.019);
    sidecar.until_group("capped", "verdict", "cap-under-market").await;
    aws.group("capped").versions[0].cap = Some(0.5);
    sidecar.until_group("capped", "verdict", "eligible").await;
    assert_eq!(sidecar.priced("capped").await, "spot 0.0190");
}

#[tokio::test]
async fn launch_configurations_and_each_kind_of_template_version_are_followed() {
    let versioned = |name, version| {
        on_demand(name, "m5.large", 0.096).with(|group| {
            group.versions.extend(["c5.large", "m5.large"].map(|name| Template {
                instance_type: name.into(),
                spot: true,
                ..group.versions[0].clone()
            }));
            group.version = version;
        })
    };
    let aws = FakeCloud::with([
        spot("lc-spot", "m5.large", 'a', 0.035).with(|group| group.launch_configuration = true),
        on_demand("lc-od", "m5.large", 0.096).with(|group| group.launch_configuration = true),
        spot("c5", "c5.large", 'a', 0.03),
        versioned("unset", None),
        versioned("default", Some("$Default")),
        versioned("second", Some("2")),
        versioned("latest", Some("$Latest")),
    ])
    .await;
    aws.account().page = 2;
    let sidecar = Sidecar::on(&aws).await;
    for id in ["lc-od", "unset", "default"] {
        assert_eq!(sidecar.priced(id).await, "on-demand 0.0960", "{id}");
    }
    for (id, price) in [("lc-spot", "0.0350"), ("second", "0.0300"), ("latest", "0.0350")] {
        assert_eq!(sidecar.priced(id).await, format!("spot {price}"), "{id}");
    }
}

#[tokio::test]
async fn mixed_policies_are_priced_as_they_would_launch() {
    let all_spot = || Mixed {
        percent: Some(0),
        types: vec![("m5.large", None), ("c5.large", None)],
        ..Mixed::default()
    };
    let aws = FakeCloud::with([
        spot("m5", "m5.large", 'a', 0.04),
        spot("m5-b", "m5.large", 'b', 0.06),
        spot("c5", "c5.large", 'a', 0.02),
        spot("big", "m5.xlarge", 'a', 0.05),
        on_demand("od", "m5.large", 0.096),
        mixed("no-percentage", Mixed { percent: None, ..all_spot() }),
        mixed("lowest-price", all_spot()),
        mixed("eks", Mixed { strategy: Some("price-capacity-optimized"), ..all_spot() })
            .with(|group| group.tags.push(("eks:nodegroup-name", "workers"))),
        mixed("base", Mixed { base: Some(1), ..all_spot() }),
        mixed(
            "weights",
            Mixed { types: vec![("m5.large", Some(1)), ("m5.xlarge", Some(2))], ..all_spot() },
        ),
        mixed("attributes", Mixed { types: Vec::new(), vcpus: Some(2), ..all_spot() }),
        mixed("two-zones", all_spot()).with(|group| group.zones.push("us-east-1b".into())),
        mixed("capped", Mixed { cap: Some(0.01), ..all_spot() }),
    ])
    .await;
    aws.account().page = 1;
    let sidecar = Sidecar::on(&aws).await;
    for (id, purchase, price) in [
        ("no-percentage", "on-demand", "0.0960"),
        ("lowest-price", "spot", "0.0200"),
        ("eks", "spot", "0.0300"),
        ("base", "mixed", "0.0960"),
        ("weights", "spot", "0.0250"),
        ("attributes", "spot", "0.0200"),
        ("two-zones", "spot", "0.0400"),
    ] {
        assert_eq!(sidecar.priced(id).await, format!("{purchase} {price}"), "{id}");
    }
    assert_eq!(
        sidecar.group("attributes").await["instance_types"],
        json!(["c5.large", "m5.large"])
    );
    assert_eq!(sidecar.group("capped").await["verdict"], "cap-under-market");
}

#[tokio::test]
async fn windows_groups_pay_windows_prices() {
    let groups = [spot("spot", "m5.large", 'a', 0.035), on_demand("od", "m5.large", 0.096)];
    let aws = FakeCloud::with(
        groups.map(|group| group.with(|group| group.versions[0].image = "ami-windows")),
    )
    .await;
    aws.account()
        .spot_prices
        .insert(("m5.large".into(), "us-east-1a".into(), "Windows (Amazon VPC)"), 0.12);
    aws.account().on_demand_prices.insert(("m5.large".into(), "Windows"), 0.188);
    let sidecar = Sidecar::on(&aws).await;
    assert_eq!(sidecar.priced("spot").await, "spot 0.1200");
    assert_eq!(sidecar.priced("od").await, "on-demand 0.1880");
}

#[tokio::test]
async fn a_group_with_launching_suspended_is_skipped() {
    let suspended = spot("spot", "m5.large", 'a', 0.035).with(|group| group.suspended = true);
    let aws = FakeCloud::with([suspended, on_demand("od", "m5.large", 0.096)]).await;
    assert_eq!(Sidecar::on(&aws).await.ask(&offer(&["spot", "od"])).await, ["od"]);
}

#[tokio::test]
async fn discovery_follows_the_spec_and_requests_teach_the_rest() {
    let ours =
        on_demand("ours", "m5.large", 0.096).with(|group| group.tags.push(("cluster", "blue")));
    let aws = FakeCloud::with([ours, spot("untagged", "m5.large", 'a', 0.035)]).await;
    let spec =
        ["--node-group-auto-discovery", "asg:tag=k8s.io/cluster-autoscaler/enabled,cluster=blue"];
    let sidecar = Setup::new(&aws).args(&spec).config(QUICK_POLLS).start().await;
    sidecar.until_group("ours", "verdict", "eligible").await;
    assert!(sidecar.group("untagged").await.is_null());

    assert_eq!(
        sidecar.ask(&offer(&["ours", "untagged", "no-such-group", &"x".repeat(300)])).await,
        ["untagged"]
    );
    aws.account().groups.pop();
    eventually("a deleted group is forgotten", async || sidecar.group("untagged").await.is_null())
        .await;
}

#[tokio::test]
async fn govcloud_asks_for_no_on_demand_prices_and_puts_spot_first() {
    let aws =
        FakeCloud::with([spot("spot", "g5.xlarge", 'a', 0.9), on_demand("od", "m5.large", 0.096)])
            .await;
    let sidecar = Setup::new(&aws).env("AWS_REGION", "us-gov-west-1").start().await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"]);
    assert_eq!(aws.calls("GetProducts"), 0);
}

#[tokio::test]
async fn a_template_in_an_override_and_an_image_in_a_parameter_are_followed() {
    for (allowed, price) in [(true, "spot 0.1200"), (false, "spot 0.0300")] {
        let windows = spot("windows", "c5.large", 'a', 0.03)
            .with(|group| group.versions[0].image = "resolve:ssm:/ami-windows");
        let policy = Mixed { percent: Some(0), templates: vec!["windows"], ..Mixed::default() };
        let aws = FakeCloud::with([windows, mixed("overridden", policy)]).await;
        aws.account().spot_prices.insert(("c5.large".into(), "us-east-1a".into(), "Windows"), 0.12);
        if !allowed {
            aws.fault("GetParameters", Fault::Deny);
        }
        let sidecar = Sidecar::on(&aws).await;
        assert_eq!(
            [sidecar.priced("windows").await, sidecar.priced("overridden").await],
            [price; 2]
        );
        assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
        assert_eq!(
            sidecar.setup.run(&["doctor"]).await.1.contains("allow ssm:GetParameters"),
            !allowed
        );
    }
}

#[tokio::test]
async fn a_machine_that_its_group_retires_is_no_loss_and_one_that_is_taken_back_is() {
    let aws =
        FakeCloud::with(["upgraded", "taken"].map(|name| spot(name, "m5.large", 'a', 0.03))).await;
    let sidecar = Setup::new(&aws).config(QUICK_POLLS).start().await;
    for name in ["upgraded", "taken"] {
        sidecar.until_group(name, "live", 0).await;
        aws.resize(name, 1);
        sidecar.until_group(name, "live", 1).await;
    }
    aws.group("upgraded").instances[0].retiring = true;
    sidecar.until_group("upgraded", "live", 0).await;
    aws.group("taken").instances.clear();
    sidecar.until_logged("taken lost a young node").await;
    assert!(!sidecar.setup.log().contains("upgraded lost"));
}
