//! Reading Gardener's and Cluster API's objects, under the roles that we ship.

use serde_json::{Value, json};
use spot_expander_testkit::cloud::{FakeCloud, Kind, NO_CAPACITY, on_demand, spot};
use spot_expander_testkit::machines::Platform::{ClusterApi, Gardener};
use spot_expander_testkit::machines::{CLUSTER, Controllers, machine_spec, now};
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::Setup;
use spot_expander_testkit::workload::deployment;
use spot_expander_testkit::{assert_says, eventually, manifests};

use crate::fleet::{Fleet, GROUPS, STOCKOUT, cluster_with, groups, on_machines, setup_on};
use crate::stage::{RETURN_OD, ROLES, Stage};

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_failed_spot_machine_backs_off_its_pool_and_is_remembered_once_deleted() {
    let mut fleet = Fleet::of(Gardener, Kind::Aws).await;
    let mut sidecar = fleet.started(fleet.setup().await).await;
    assert_eq!(sidecar.ask(&offer(&GROUPS)).await, ["spot", "twin"]);

    fleet.fail(1, 0, STOCKOUT).await;
    fleet.resize(0).await;
    sidecar.until_group("twin", "verdict", "backed-off").await;
    assert_eq!(sidecar.ask(&offer(&GROUPS)).await, ["other"]);
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));

    sidecar.terminate().await;
    sidecar.restart().await;
    assert_eq!(sidecar.ask(&offer(&GROUPS)).await, ["other"]);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_gardener_machine_is_matched_to_its_node_on_every_cloud() {
    for provider in [Kind::Aws, Kind::Azure, Kind::Gcp] {
        let mut fleet = Fleet::of(Gardener, provider).await;
        let sidecar = fleet.setup().await.config("polling: {groups: 1s}").start().await;
        sidecar.until_group("other", "verdict", "eligible").await;
        assert_eq!(sidecar.ask(&offer(&["spot"])).await, ["spot"]);
        fleet.fail(1, 0, STOCKOUT).await;
        sidecar.until_group("spot", "verdict", "backed-off").await;

        // Only a raise whose Nodes have come counts as having launched.
        assert_eq!(sidecar.ask(&offer(&["od"])).await, ["od"]);
        fleet.controllers.resize(&fleet.cluster, "od", 2).await;
        fleet
            .until("it has failed over", async |_| sidecar.setup.log().contains("failed over: od"))
            .await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_broken_watch_is_shown_and_recovers() {
    let mut fleet = Fleet::of(Gardener, Kind::Aws).await;
    let sidecar = fleet.started(fleet.setup().await).await;
    let broken = async || {
        sidecar.get("/v1/groups").await.contains("machines.machine.sapcloud.io:list,watch")
    };
    fleet.cluster.stop_api_server().await;
    eventually("the broken watch is shown", broken).await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"]);

    fleet.cluster.start_api_server().await;
    let watching = async || {
        let metrics = fleet.cluster.text("/metrics").await;
        let ours = |line: &&str| {
            line.starts_with("apiserver_longrunning_requests")
                && line.contains(r#"resource="machines""#)
        };
        metrics.lines().filter(ours).any(|line| line.ends_with(" 1"))
    };
    eventually("the watch is back", watching).await;
    fleet.fail(1, 0, STOCKOUT).await;
    fleet.resize(0).await;
    sidecar.until_group("spot", "verdict", "backed-off").await;
    assert!(!broken().await);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_missing_crd_or_permission_is_named() {
    let (cluster, aws) = (cluster_with(&[]).await, FakeCloud::with([]).await);
    let setup = on_machines(setup_on(&cluster, &aws).await, Gardener);
    assert_says(
        &setup.run(&["doctor"]).await.1,
        &["no CRD for MachineDeployment in machine.sapcloud.io"],
    );
    Gardener.define(&cluster, &["MachineDeployment"]).await;
    assert_says(
        &setup.run(&["doctor"]).await.1,
        &["fix: allow machinedeployments.machine.sapcloud.io:list"],
    );
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn each_cluster_api_providers_error_is_found_and_reaches_as_far_as_it_speaks() {
    let quota =
        "ERROR CODE: OperationNotAllowed: it would exceed the approved LowPriorityCores quota";
    for (provider, text, class, other) in [
        (Kind::Aws, STOCKOUT, "capacity", "eligible"),
        (
            Kind::Gcp,
            "Error 503: ZONE_RESOURCE_POOL_EXHAUSTED - try another zone",
            "capacity",
            "eligible",
        ),
        (Kind::Azure, quota, "quota", "backed-off"),
    ] {
        let mut fleet = Fleet::of(ClusterApi, provider).await;
        let ids = GROUPS.map(|name| fleet.controllers.id(name));
        let sidecar = fleet.setup().await.config("polling: {groups: 1s}").start().await;
        sidecar.until_group(&ids[2], "verdict", "eligible").await;
        fleet.fail(1, 0, text).await;
        sidecar.until_group(&ids[1], "verdict", "backed-off").await;
        assert_eq!(sidecar.group(&ids[0]).await["last_failure"]["class"], class);
        assert_eq!(sidecar.group(&ids[2]).await["verdict"], other);
        assert_eq!(sidecar.group(&ids[3]).await["verdict"], "eligible");
        assert_eq!(sidecar.metric(r#"launch_failures_total{class="unknown"}"#).await, Some(0.0));
        assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn the_first_releases_role_lacks_only_gcps_events_and_doctor_says_so() {
    let mut fleet = Fleet::of(ClusterApi, Kind::Gcp).await;
    let path = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles/spot-expander-machines";
    let mut rules = fleet.cluster.get(path).await["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"] != json!(["events"]));
    fleet.cluster.patch(path, json!({"rules": rules})).await;
    fleet.fail(1, 0, "Error 503: ZONE_RESOURCE_POOL_EXHAUSTED").await;
    let (_, findings) = fleet.setup().await.run(&["doctor"]).await;
    assert_says(&findings, &["warning cloud we may not list Events", "found 0 problems"]);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn sets_and_every_providers_pools_are_read_and_only_real_failures_count() {
    let cluster = cluster_with(&["cluster-api/rbac".into()]).await;
    let mix = json!({"overrides": [{"instanceType": "c5.large"}], "instancesDistribution": {"onDemandPercentageAboveBaseCapacity": 0}});
    let azure = json!({"vmSize": "Standard_D2s_v5", "osDisk": {"osType": "Linux"}, "spotVMOptions": {"maxPrice": "50m"}});
    let cases = [
        (
            "AWSMachineTemplate",
            json!({"template": {"spec": {"instanceType": "m5.large"}}}),
            "on-demand m5.large",
        ),
        (
            "AWSMachinePool",
            json!({"minSize": 0, "maxSize": 9, "availabilityZones": ["us-east-1a"], "awsLaunchTemplate": {}, "mixedInstancesPolicy": mix}),
            "spot c5.large",
        ),
        (
            "AWSManagedMachinePool",
            json!({"instanceType": "m5.large", "capacityType": "spot"}),
            "spot m5.large",
        ),
        (
            "AzureMachinePool",
            json!({"location": "eastus", "template": azure}),
            "spot Standard_D2s_v5",
        ),
        (
            "AzureManagedMachinePool",
            json!({"mode": "User", "sku": "Standard_F2", "scaleSetPriority": "Spot"}),
            "spot Standard_F2",
        ),
        (
            "GCPMachinePool",
            json!({"instanceType": "e2-standard-2", "provisioningModel": "Spot"}),
            "spot e2-standard-2",
        ),
        (
            "GCPManagedMachinePool",
            json!({"machineType": "n2-standard-2", "spot": true}),
            "spot n2-standard-2",
        ),
    ];
    let kinds = ["Machine", "MachineDeployment", "MachineSet", "MachinePool"];
    ClusterApi.define(&cluster, &[&kinds[..], &cases.each_ref().map(|case| case.0)].concat()).await;
    let mut ids = Vec::new();
    for (template, spec, _) in &cases {
        let name = template.to_lowercase();
        ClusterApi.add(&cluster, template, json!({"metadata": {"name": name}, "spec": spec})).await;
        let mut spec =
            json!({"clusterName": CLUSTER, "template": {"spec": machine_spec(template, &name)}});
        let kind = if template.ends_with("Pool") { "MachinePool" } else { "MachineSet" };
        if kind == "MachineSet" {
            spec["selector"] = json!({"matchLabels": {"group": name}});
        }
        let sizes = json!({"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9"});
        ClusterApi
            .add(
                &cluster,
                kind,
                json!({"metadata": {"name": name, "annotations": sizes}, "spec": spec}),
            )
            .await;
        ids.push(format!("{kind}/default/{name}"));
    }
    let unready = |reason, message| json!({"conditions": [{"type": "InfrastructureReady", "status": "False", "reason": reason, "message": message, "lastTransitionTime": now()}]});
    ClusterApi.define(&cluster, &["AWSMachine"]).await;
    let machine = json!({
        "metadata": {"name": "new", "labels": {"group": "awsmachinetemplate"}},
        "spec": machine_spec("AWSMachine", "new"),
        "status": unready("DoesNotExist", "AWSMachine does not exist"),
    });
    ClusterApi.add(&cluster, "Machine", machine).await;

    let aws = FakeCloud::with(groups()).await;
    let setup = on_machines(setup_on(&cluster, &aws).await, ClusterApi);
    let sidecar =
        setup.args(&["--prices-from", "aws"]).config("polling: {groups: 1s}").start().await;
    assert_eq!(sidecar.priced(&ids[1]).await, "spot 0.0500");
    for (id, (.., expected)) in ids.iter().zip(&cases) {
        let group = sidecar.group(id).await;
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        assert_eq!(text(&group["purchase"]) + " " + &text(&group["instance_types"][0]), *expected);
    }
    let status = json!({"status": {"deprecated": {"v1beta1": unready("NotReady", NO_CAPACITY)}}});
    ClusterApi.change(&cluster, "MachinePool", "awsmachinepool/status", status).await;
    sidecar.until_group(&ids[1], "verdict", "backed-off").await;
    sidecar.until_group(&ids[0], "verdict", "eligible").await;
    assert_eq!(sidecar.json("/v1/groups").await["problems"], json!([]));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn azure_and_gcp_price_machines_that_they_do_not_manage() {
    let Fleet { cluster, .. } = Fleet::of(Gardener, Kind::Aws).await;
    for (kind, instance_type, zone) in
        [(Kind::Azure, "Standard_D2s_v5", "eastus-1"), (Kind::Gcp, "n2-standard-2", "us-east-1-a")]
    {
        let (cloud, name) = (
            FakeCloud::of(kind, [on_demand("od", instance_type, 0.1)]).await,
            format!("{kind:?}").to_lowercase(),
        );
        let zone = if kind == Kind::Gcp {
            cloud.id("od").split('/').nth_back(2).unwrap().to_owned()
        } else {
            zone.to_owned()
        };
        let class = json!({"provider": name, "nodeTemplate": {"instanceType": instance_type, "zone": zone}});
        Gardener.change(&cluster, "MachineClass", "od", class).await;
        let setup = on_machines(Setup::new(&cloud).kubeconfig(&cluster.kubeconfig), Gardener)
            .env("LOCATION", "eastus");
        assert_eq!(
            setup.args(&["--prices-from", &name]).start().await.priced("od").await,
            "on-demand 0.1000"
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn groups_with_no_failure_domain_are_priced_in_the_zones_of_the_nodes() {
    let groups = [spot("e2", "e2-standard-2", 'a', 0.02), spot("n2", "n2-standard-2", 'a', 0.06)];
    let cluster = cluster_with(&["cluster-api/rbac".into()]).await;
    let controllers = Controllers::new(ClusterApi, Kind::Gcp, groups.clone());
    controllers.install(&cluster).await;
    let anywhere = json!({"spec": {"template": {"spec": {"failureDomain": null}}}});
    for group in &groups {
        ClusterApi.change(&cluster, "MachineDeployment", &group.name, anywhere.clone()).await;
    }
    cluster.add_node("control", "gce://project/us-east1-a/control", 2).await;
    let setup = setup_on(&cluster, &FakeCloud::of(Kind::Gcp, groups).await).await;
    let setup = on_machines(setup, ClusterApi).config("polling: {groups: 1s}");
    let sidecar = setup.args(&["--prices-from", "gcp"]).start().await;
    for (group, price) in [("e2", "spot 0.0200"), ("n2", "spot 0.0600")] {
        assert_eq!(sidecar.priced(&controllers.id(group)).await, price);
    }
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn a_node_returns_to_spot_on_either_platform() {
    for platform in [Gardener, ClusterApi] {
        let groups = [spot("spot", "m5.xlarge", 'a', 0.07), on_demand("od", "m5.xlarge", 0.2)];
        let mut stage = Stage::on(FakeCloud::with(groups.clone()).await, &ROLES).await;
        stage.cluster.apply(&manifests::file(&format!("deploy/{}/rbac.yaml", platform.flag())));
        let mut controllers = Controllers::new(platform, Kind::Aws, groups);
        controllers.install(&stage.cluster).await;
        let mut add_node = async |stage: &Stage, group| {
            let before = stage.cluster.list("/api/v1/nodes").await.len();
            controllers.resize(&stage.cluster, group, 1).await;
            eventually("its node joins", async || {
                controllers.round(&stage.cluster).await;
                stage.cluster.list("/api/v1/nodes").await.len() > before
            })
            .await;
        };
        add_node(&stage, "od").await;
        stage.run(&[deployment("web", 2, "2")]).await;

        let config = format!("polling: {{groups: 1s}}\n{}", RETURN_OD.replace("od.*", ".*od"));
        let setup = on_machines(stage.setup("first", &config).await, platform);
        let _sidecar = setup.args(&["--prices-from", "aws"]).start().await;
        stage.until_placeholders(2).await;
        add_node(&stage, "spot").await;
        let on_spot = |stage: &Stage| {
            stage.kubelets.serving("web").filter(|node| node.contains("spot")).count()
        };
        stage.until("both pods serve on spot", |stage| on_spot(stage) == 2).await;
        assert_eq!(stage.fewest("web"), 1);
    }
}
