//! docs/spot-first.md from its first step to its last.

use std::fs;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use spot_expander_testkit::cloud::{Launches, NO_CAPACITY};
use spot_expander_testkit::sidecar::{Sidecar, outcome};
use spot_expander_testkit::{assert_says, eventually, manifests};

use crate::chart;
use crate::eks::{Eks, id};
use crate::stage::until_status;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn from_a_first_look_through_the_shadow_and_an_outage_to_leaving() {
    let mut eks = Eks::start().await;
    look(&eks).await;
    let values = install(&eks).await;
    let replicas = shadow(&mut eks, &values).await;

    let live = go_live(&eks).await;
    let (standby, leader) = (eks.replica(&live, "c").await, eks.replica(&live, "d").await);
    for (name, replica) in ["a", "b"].into_iter().zip(replicas) {
        eks.delete(name, replica).await;
    }
    eks.elect("d", &[&standby, &leader]).await;
    prove_a_launch(&mut eks, &leader).await;
    outage(&mut eks, &standby, &leader).await;
    recovery(&mut eks, &standby, &leader).await;
    misconfigure(&eks, &leader).await;

    eks.delete("c", standby).await;
    eks.delete("d", leader).await;
    let upgraded = eks.replica(&live, "e").await;
    upgraded.until_metric("fallback_nodes", 2.0).await;
    // Neither pod that saw the outage is left.
    assert_says(&eks.run("explain --incidents").await, &["spot-m failed to launch", "fell back"]);
    assert_says(&eks.run("explain --pod work-8").await, &["handed over to base"]);
    settle_the_bill(&eks).await;
    leave(&eks, upgraded).await;
}

/// Returns the on-demand node that has one of its two pods.
async fn run_a_workload(eks: &Eks) -> String {
    let node = eks.kubelets.nodes_of(&id("base")).remove(0);
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true}]);
    for (name, node) in [("web-0", node.as_str()), ("web-1", "system")] {
        let container =
            json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": "3"}}});
        let pod = json!({"metadata": {"name": name, "ownerReferences": owner}, "spec": {"nodeName": node, "containers": [container]}});
        eks.cluster.create("/api/v1/namespaces/default/pods", pod).await;
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        eks.cluster
            .patch(
                &format!("/api/v1/namespaces/default/pods/{name}/status"),
                json!({"status": status}),
            )
            .await;
    }
    node
}

async fn look(eks: &Eks) {
    let node = run_a_workload(eks).await;
    let everything = async || {
        let mut all = Vec::new();
        for kind in ["nodes", "pods", "configmaps", "events"] {
            all.extend(eks.cluster.list(&format!("/api/v1/{kind}")).await);
        }
        all
    };
    let before = everything().await;
    assert_says(
        &eks.run("plan").await,
        &[
            "spot-m spot 15/15",
            &format!("{node} return 1 $94.90"),
            "would save $94.90 a month",
            "rebalance:",
        ],
    );
    let simulated =
        eks.run("simulate --from-cluster --save mine.yaml --policy priority,handover").await;
    assert_says(
        &simulated,
        &[
            "Linux groups (3 groups, 7.0 days)",
            "with GPUs (2 groups",
            "have 1 failure",
            "follows your priority expander's",
        ],
    );
    assert!(before == everything().await && eks.aws.account().resizes.is_empty());

    // The operator's priorities put the dearer spot first.
    let mut again = eks.laptop.beside();
    again.args("simulate mine.yaml --policy priority,handover".split(' '));
    let table = |output: &str| output.split_once("POLICY").unwrap().1.to_owned();
    assert_eq!(table(&outcome(again).await.1), table(&simulated));
    assert!(regex::Regex::new(r"handover .* -\d+\.\d%").unwrap().is_match(&simulated));
}

async fn install(eks: &Eks) -> String {
    fs::copy(manifests::path(chart::VALUES), eks.laptop.path("yours.yaml")).unwrap();
    let generate = "generate --image registry.example/spot-expander:0.1.0 --values yours.yaml";
    let values = eks
        .stdout(generate)
        .await
        .replace("mode: shadow", "polling: {groups: 1s}\n        mode: shadow");
    fs::write(eks.laptop.path("yours.yaml"), &values).unwrap();
    assert_says(
        &values,
        &[
            "grpc,priority,least-waste",
            "k8s.io/cluster-autoscaler/prod",
            "us-east-1",
            "HTTPS_PROXY",
        ],
    );
    assert_eq!(chart::without_us(chart::render(&values)), chart::without_us(chart::render("")));

    let deployment = format!("{DEPLOYMENTS}/{}", chart::NAME);
    // The patch, for those without Helm, comes to the same.
    let patch = eks.stdout("generate --image spot-expander").await;
    let patched = eks.cluster.kubectl(&[
        "-n",
        "kube-system",
        "patch",
        "deployment",
        chart::NAME,
        "--dry-run=server",
        "-o",
        "json",
        "-p",
        &patch,
    ]);
    let mut pod = serde_json::from_str::<Value>(&patched).unwrap()["spec"]["template"].take();
    let flags = pod["spec"]["containers"][0]["command"].as_array_mut().unwrap();
    assert_eq!(flags.remove(flags.len() - 3), "--expander=grpc,priority,least-waste");
    assert_eq!(
        chart::without_us(vec![pod]),
        [eks.cluster.get(&deployment).await["spec"]["template"].take()]
    );

    eks.cluster.apply(&chart::render(&values));
    values
}

/// Cluster-autoscaler follows its priorities once, and once happens to take our pick.
async fn shadow(eks: &mut Eks, values: &str) -> [Sidecar; 2] {
    let objects = chart::render(values);
    let (standby, leader) = (eks.replica(&objects, "a").await, eks.replica(&objects, "b").await);
    eks.elect("b", &[&standby, &leader]).await;
    for group in ["spot-r", "spot-m"] {
        assert_eq!(leader.ask(&eks.request().await).await.len(), 3);
        eks.raise(group);
        eks.until_logged(&leader, &format!("2 nodes of {} joined", id(group))).await;
        eks.bind().await;
    }
    assert_says(
        &eks.run("status").await,
        &[
            "Mode: observing",
            "Hand-over: off Leader: in this pod Config: valid",
            "reading kube-system/b",
        ],
    );
    let report = async || eks.run("report").await;
    eventually("the waits end", async || report().await.contains("8 pods waited")).await;
    assert_says(&report().await, &["raised our choice for its pods in 1 of 2 scale-ups (50%)"]);
    assert_says(&eks.run("doctor").await, &["ok cloud pricing:GetProducts"]);
    assert_says(&standby.exec(&["explain"]).await.1, &["is a standby", "leader is in the pod b"]);
    assert_eq!(eks.cluster.events().await, [""; 0]);
    [standby, leader]
}

async fn go_live(eks: &Eks) -> Vec<Value> {
    eks.run("generate --mode handover --values yours.yaml --in-place").await;
    let objects = chart::render(&fs::read_to_string(eks.laptop.path("yours.yaml")).unwrap());
    eks.cluster.apply(&objects);
    objects
}

/// The new leader then waits until no launch of the old one's could be unknown to it.
async fn prove_a_launch(eks: &mut Eks, leader: &Sidecar) {
    eks.write_status();
    assert_says(
        &leader.setup.run(&["doctor", "--launch", "spot-r"]).await.1,
        &["ok launch launched i-", "its desired size went from 11 to 12"],
    );
    until_status(leader, "we have just started or taken the lead").await;
    let began = Instant::now();
    while !leader.may_launch().await {
        assert!(began.elapsed() < Duration::from_mins(5), "the leader never came to launch");
        eks.kubelets.round(&eks.cluster, &eks.aws).await;
        eks.write_status();
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

async fn outage(eks: &mut Eks, standby: &Sidecar, leader: &Sidecar) {
    for group in ["spot-m", "spot-r"] {
        let mut group = eks.aws.group(&id(group));
        group.launches =
            Launches::Fail { room: group.desired, status: "Failed", message: NO_CAPACITY };
    }
    let request = eks.request().await;
    // Three zones, one after another, then take longer than cluster-autoscaler waits.
    eks.aws.account().launch_instances_takes = Duration::from_secs(2);
    assert_eq!(leader.ask(&request).await, [""; 0]);
    assert_eq!(leader.pick(&request).await, [id("base")]);
    eks.raise("base");
    let story = async || eks.run("explain --pod work-8").await;
    eventually("the raise is seen", async || story().await.contains("raised base")).await;
    eks.until_logged(leader, "fell back to 2").await;
    assert_says(&eks.run("status").await, &["Needs attention:", "WAITING FOR", "default/work-"]);
    eks.bind().await;

    let node = eks.aws.group(&id("base")).instances[7].id.clone();
    let story = [
        "spot-m failed to launch",
        "spot-r failed to launch",
        "asked, and we picked base for 4 pods",
        "handed over to base",
        "raised base",
        "2 nodes of base joined",
        "fell back",
    ];
    for subject in ["--pod work-8".into(), format!("--node {node}")] {
        let told = eks.run(&format!("explain {subject}")).await;
        let places = story.map(|step| told.find(step));
        assert!(places[0].is_some() && places.is_sorted(), "{told}");
    }
    assert_says(&eks.run("explain").await, &["handed over to base", "nothing launched in 6 pools"]);
    for pod in ["web-0", "pod/web-0"] {
        assert_says(
            &eks.run(&format!("explain --pod {pod}")).await,
            &["We have no record of a pod web-0"],
        );
    }
    assert_says(&eks.run("status").await, &["Mode: picking Hand-over: on"]);

    eks.cluster.until_event("Fallback: bought on demand").await;
    // The standby hears of a failed launch only if AWS records it among the group's activities.
    eks.aws.group(&id("spot-m")).log("Failed", NO_CAPACITY, Timestamp::now());
    standby.until_logged("failed to launch").await;
    let events = eks.cluster.list("/api/v1/events").await;
    let about = |reason: &str| -> Vec<_> {
        let alike = events.iter().filter(|event| event["reason"] == reason);
        alike.map(|event| event["involvedObject"]["name"].as_str().unwrap()).collect()
    };
    // A search's hold is too short to be worth an Event on each pod.
    assert_eq!((about("Held"), about("BackedOff")), (vec![], vec!["cluster-autoscaler-status"; 2]));
    // Read only after the next raise, a failure this near to it would count as that raise's.
    leader.until_logged("Could not launch Spot Instances").await;
}

/// We launch one machine, and cluster-autoscaler's own write adopts it.
async fn recovery(eks: &mut Eks, standby: &Sidecar, leader: &Sidecar) {
    eks.aws.group(&id("spot-m")).launches = Launches::Succeed;
    eks.aws.account().launch_instances_takes = Duration::ZERO;
    let (succeeded, refusal) = standby.exec(&["clear", "spot-m"]).await;
    assert!(!succeeded && refusal.contains("standby"), "{refusal}");
    assert_says(&eks.run("clear spot-m").await, &["cleared spot m5.xlarge"]);
    eks.write_status();
    assert_eq!(leader.pick(&eks.request().await).await, [id("spot-m")]);
    assert_eq!(eks.aws.group(&id("spot-m")).desired, 17 + 1);
    eks.aws.resize(&id("spot-m"), 17 + 2);
    eventually("the nodes join", async || {
        eks.kubelets.round(&eks.cluster, &eks.aws).await;
        eks.run("explain --pod work-12").await.contains("of spot-m joined")
    })
    .await;
    assert_says(&eks.run("explain --pod work-12").await, &["launched i-", "picked spot-m"]);
    assert_eq!(eks.aws.calls("SetDesiredCapacity"), 0);
    eks.bind().await;
}

async fn misconfigure(eks: &Eks, leader: &Sidecar) {
    let edit = async |tier| {
        let config =
            format!("polling: {{groups: 1s}}\ntiers:\n  - groups: {tier}\nmode: handover\n");
        fs::write(leader.setup.path("config.yaml"), &config).unwrap();
        let map = "/api/v1/namespaces/kube-system/configmaps/spot-expander";
        eks.cluster.patch(map, json!({"data": {"config.yaml": config}})).await;
    };
    let check = async || leader.exec(&["check", "config.yaml"]).await;
    edit("[spot-m, eks-spot-r-*]").await;
    assert!(check().await.0);
    let warning = "\"eks-spot-r-*\" matches no group; the nearest is eks-spot-r-7cc9";
    leader.until_logged("matches no group").await;
    assert_says(&eks.run("status").await, &[warning]);
    assert_says(&leader.setup.run(&["doctor"]).await.1, &[warning]);

    edit("").await;
    assert_says(&check().await.1, &["error:", "a selector is blank", "line 3"]);
    leader.until_logged("the last good settings hold").await;
    assert_says(&eks.run("status").await, &["Config: invalid", "so the last good settings hold"]);
    edit("spot-m").await;
}

/// Five pods have kept the report, and none of them from its start.
async fn settle_the_bill(eks: &Eks) {
    let report =
        async || serde_json::from_str::<Value>(&eks.stdout("report --json").await).unwrap();
    // A read comes up to a second after a launch, and that must be a small part of the period.
    while report().await["covered_seconds"].as_f64() < Some(90.0) {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    let report = report().await;
    let [from, to] =
        ["from", "to"].map(|end| report[end].as_str().unwrap().parse::<Timestamp>().unwrap());
    for (figure, billed) in ["cost", "on_demand_cost"].into_iter().zip(eks.bill(from, to)) {
        let error = report["total"][figure].as_f64().unwrap() / billed - 1.0;
        println!("{figure} is off by {:.3}%", error * 100.0);
        assert!(error.abs() < 0.01);
    }
    let counts = ["pods", "agreed", "disagreed", "failed_scale_ups", "fallback_nodes"];
    assert_eq!(counts.map(|count| report["scale_ups"][count].clone()), [16.0, 1.0, 1.0, 0.0, 2.0]);
    assert!(
        report["total"]["estimated"] == false
            && report["total"]["shadow_saving"].as_f64() > Some(0.0)
    );

    let csv = eks.stdout("report --csv --html report.html").await;
    assert!(csv.starts_with("group,id,from,to,estimated,node_hours,") && csv.lines().count() == 6);
    assert_says(
        &fs::read_to_string(eks.laptop.path("report.html")).unwrap(),
        &["<td>spot-m</td>", "<svg"],
    );
    let month = to.strftime("%Y-%m");
    assert_says(&eks.run("report --since 1d").await, &["OUR SHARE", &month.to_string()]);
    let json = eks.stdout("report --json --html both.html").await;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["from"], report["from"]);
    assert_says(&fs::read_to_string(eks.laptop.path("both.html")).unwrap(), &["<td>spot-m</td>"]);
}

async fn leave(eks: &Eks, last: Sidecar) {
    let (succeeded, refusal) = outcome(eks.command("uninstall")).await;
    assert!(!succeeded && refusal.contains("still runs in kube-system/e"));

    eks.cluster.apply(&chart::render(""));
    eks.delete("e", last).await;
    let said = eks.run("uninstall").await;
    let saved = regex::Regex::new(r"spot-expander-report-\w+\.html").unwrap().find(&said).unwrap();
    assert_says(
        &fs::read_to_string(eks.laptop.path(saved.as_str())).unwrap(),
        &["<td>spot-m</td>"],
    );
    let kinds =
        "roles,rolebindings,clusterroles,clusterrolebindings,priorityclasses,leases,configmaps";
    // Helm deletes the config file's own map, which has no suffix.
    assert!(!eks.cluster.kubectl(&["get", kinds, "-A", "-o", "name"]).contains("spot-expander-"));
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn plan_promises_nothing_of_an_empty_managed_group_whose_taint_the_pods_do_not_tolerate() {
    let mut eks = Eks::start().await;
    for name in ["spot-m", "spot-r"] {
        let mut group = eks.aws.group(&id(name));
        group.tags.push(("eks:cluster-name", "prod"));
        (group.desired, group.instances) = (0, Vec::new());
    }
    eks.kubelets.round(&eks.cluster, &eks.aws).await;
    let node = run_a_workload(&eks).await;
    assert_says(&eks.run("plan").await, &[&format!("{node} return 1 $")]);
    for name in ["spot-m", "spot-r"] {
        eks.aws.group(&id(name)).extra =
            json!({"taints": [{"key": "team", "effect": "NO_SCHEDULE"}]});
    }
    assert_says(&eks.run("plan").await, &[&format!("{node} stay 1"), "would save $0.00"]);
}

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn plan_names_the_missing_group_only_where_it_beats_those_that_there_are() {
    let eks = Eks::start().await;
    run_a_workload(&eks).await;
    assert!(!eks.run("plan").await.contains("you lack"));
    for zone in ["us-east-1a", "us-east-1b", "us-east-1c"] {
        eks.aws.account().spot_prices.insert(("c5.xlarge".into(), zone.into(), "Linux/UNIX"), 0.03);
    }
    assert_says(
        &eks.run("plan").await,
        &["you lack most is spot c5.xlarge in us-east-1", "the pods of 1 node"],
    );
}
