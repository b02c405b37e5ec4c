//! Clusters whose groups only the autoscaler's status and the Nodes describe.

use serde_json::json;
use spot_expander_testkit::cloud::{FakeCloud, Fault, Group, NO_CAPACITY, on_demand, spot};
use spot_expander_testkit::machines::now;
use spot_expander_testkit::sidecar::{Setup, Sidecar};
use spot_expander_testkit::workload::deployment;
use spot_expander_testkit::{assert_says, eventually, manifests};

use crate::publishing::until_published;
use crate::stage::{ROLES, Stage, until_status};

const CONFIG: &str = "polling: {groups: 1s}\nspread: {margin: 0%}\n";
const RETURN: &str =
    "rebalance: {placeholderImage: pause, return: {mode: always, groups: .*base.*}}";

/// How a platform names its groups and labels their Nodes. The fake takes labels as tags.
struct Shape {
    name: &'static str,
    pool: &'static str,
    spot: (&'static str, &'static str),
}

const SHOOT: Shape = Shape {
    name: "shoot--team--prod-POOL-z1",
    pool: "k8s.io/cluster-autoscaler/node-template/label/worker.gardener.cloud/pool",
    spot: ("k8s.io/cluster-autoscaler/node-template/label/node.kubernetes.io/lifecycle", "spot"),
};
const KOPS: Shape = Shape {
    name: "POOL.prod.k8s.local",
    pool: "k8s.io/cluster-autoscaler/node-template/label/kops.k8s.io/instancegroup",
    spot: (
        "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/spot-worker",
        "true",
    ),
};

impl Shape {
    fn id(&self, pool: &str) -> String {
        self.name.replace("POOL", pool)
    }

    /// Each group has one full node. That of `big` costs most, and least for its size.
    async fn stage(&self) -> Stage {
        let tagged = |pool, mut group: Group| {
            group.tags = vec![(self.pool, pool)];
            group.tags.extend(group.template().spot.then_some(self.spot));
            group
        };
        let groups = [
            tagged("big", spot(&self.id("big"), "m5.4xlarge", 'a', 0.24)),
            tagged("small", spot(&self.id("small"), "c5.xlarge", 'a', 0.08)),
            tagged("base", on_demand(&self.id("base"), "m5.xlarge", 0.192)),
        ];
        let mut stage = Stage::on(FakeCloud::with(groups).await, &ROLES).await;
        for (size, price) in [("m5.4xlarge", 0.768), ("c5.xlarge", 0.17)] {
            stage.cloud.account().on_demand_prices.insert((size.into(), "Linux"), price);
        }
        stage.cluster.apply(&manifests::rbac("deploy/kustomize/publisher"));
        for (pool, cpus) in [("big", "16"), ("small", "4")] {
            stage.grow(&self.id(pool), 1).await;
            stage.run(&[deployment(pool, 1, cpus)]).await;
        }
        stage.fill(&self.id("base"), 1, "web", json!({})).await;
        write_status(&stage, "");
        stage
    }

    async fn until_published(&self, stage: &Stage, pools: &[&str]) {
        let ids: Vec<_> = pools.iter().map(|pool| self.id(pool)).collect();
        until_published(&stage.cluster, &(ids.join(" ") + " .*")).await;
    }

    async fn publisher(&self, stage: &Stage, edit: impl Fn(Setup) -> Setup) -> Sidecar {
        let setup = stage.setup("first", CONFIG).await.args(&["--publish", "--keep-ledger"]);
        let sidecar = edit(setup).start().await;
        self.until_published(stage, &["big", "small", "base"]).await;
        assert_eq!(sidecar.setup.log().matches("published priorities").count(), 1);
        sidecar
    }

    async fn back_off_and_return(&self, mut stage: Stage, sidecar: &Sidecar) {
        write_status(&stage, &self.id("big"));
        self.until_published(&stage, &["small", "base", "big"]).await;
        assert_says(
            &sidecar.exec(&["status"]).await.1,
            &["capacity: spot m5.4xlarge in us-east-1a"],
        );

        std::fs::write(sidecar.setup.path("config.yaml"), [CONFIG, RETURN].concat()).unwrap();
        stage.return_to(&self.id("small"), "web").await;
        assert_eq!(stage.fewest("web"), 1);
        let report = async || sidecar.json("/v1/report").await["total"].take();
        eventually("the report has costs", async || report().await["cost"].as_f64() > Some(0.0))
            .await;
        assert_eq!(report().await["estimated"], false);
    }
}

fn only_prices(setup: Setup) -> Setup {
    setup.cloud("none").args(&["--prices-from", "aws"])
}

/// With one group in backoff, unless that is none of them.
fn write_status(stage: &Stage, dry: &str) {
    let groups = stage.cloud.sizes().into_iter().map(|(name, size)| {
        let error = json!({"errorCode": "ResourceExhausted", "errorMessage": NO_CAPACITY});
        let backoff = json!({"status": "Backoff", "backoffInfo": error, "lastTransitionTime": now()});
        let nodes = json!({"registered": {"total": size}});
        let health = json!({"cloudProviderTarget": size, "maxSize": 9, "nodeCounts": nodes});
        json!({"name": name, "health": health, "scaleUp": if name == dry { backoff } else { json!({}) }})
    });
    let status = json!({"nodeGroups": groups.collect::<Vec<_>>()});
    let metadata = json!({"name": "cluster-autoscaler-status", "namespace": "kube-system"});
    let data = json!({"status": status.to_string()});
    stage.cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
    ]);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_shoot_with_only_prices_gets_an_order_a_backoff_and_a_return() {
    let stage = SHOOT.stage().await;
    let sidecar = SHOOT.publisher(&stage, only_prices).await;
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
    let cloud = stage.cloud.clone();
    SHOOT.back_off_and_return(stage, &sidecar).await;
    assert_eq!(cloud.calls("DescribeAutoScalingGroups"), 0);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_group_that_has_never_had_a_node_is_named_until_the_config_describes_it() {
    let stage = SHOOT.stage().await;
    let sidecar = SHOOT.publisher(&stage, only_prices).await;
    let new = SHOOT.id("new");
    stage.cloud.account().add(spot(&new, "r5.xlarge", 'a', 0.01));
    write_status(&stage, "");
    until_status(&sidecar, "1 group to describe in nodeGroups").await;

    let described = "nodeGroups: [{groups: .*-new-z., instanceType: r5.xlarge, purchase: spot}]";
    std::fs::write(sidecar.setup.path("config.yaml"), [CONFIG, described].concat()).unwrap();
    assert_eq!(sidecar.priced(&new).await, "spot 0.0100");
    until_status(&sidecar, "Nothing is wrong.").await;
    SHOOT.until_published(&stage, &["new", "big", "small", "base"]).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn kops_gets_the_same_where_its_groups_may_not_be_read() {
    let stage = KOPS.stage().await;
    stage.cloud.fault("DescribeAutoScalingGroups", Fault::Deny);
    let sidecar = KOPS.publisher(&stage, |setup| setup).await;
    KOPS.back_off_and_return(stage, &sidecar).await;
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn groups_with_no_discovery_tag_are_read_from_the_cloud_by_the_names_in_the_status() {
    let stage = KOPS.stage().await;
    let sidecar = KOPS.publisher(&stage, |setup| setup).await;
    // The status still says 1.
    stage.cloud.resize(&KOPS.id("base"), 3);
    sidecar.until_group(&KOPS.id("base"), "desired", 3).await;
}
