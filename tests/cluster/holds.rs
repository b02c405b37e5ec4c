//! Hand-over's holds, kept in a config map.

use spot_expander_testkit::cloud::Adds;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::{eventually, manifests};

use crate::stage::Stage;

#[tokio::test]
#[ignore = "needs a control plane on PATH"]
async fn they_reach_the_other_replica_and_a_new_pod_under_the_shipped_role() {
    let stage = Stage::with_roles(&[]).await;
    stage.cluster.apply(&manifests::file("deploy/handover/rbac.yaml"));
    stage.aws.account().launch_instances = Some(Adds::Launched);
    let dry = stage.aws.group("spot").clone().dry();
    *stage.aws.group("spot") = dry;
    stage.cluster.add_pods(0..4).await;
    eventually("the pods are pending", async || stage.cluster.has_pending_pods().await).await;
    let pods = stage.cluster.list("/api/v1/namespaces/default/pods").await;
    let request = offer(&["spot", "od"]).identities(&pods);
    let start = async |pod| stage.setup(pod, "{}").await.args(&["--handover"]).start().await;

    let (mut leader, standby) = (start("first").await, start("second").await);
    leader.priced("spot").await;
    assert_eq!(leader.ask(&request).await, ["spot"]);
    stage.aws.resize("spot", 2);
    leader.until_logged("handed over: raised od from 0 to 2").await;
    leader.kill();

    standby.until_metric("handover_nodes_last_hour", 2.0).await;
    assert!(standby.ask(&request).await.is_empty());
    assert!(start("third").await.ask(&request).await.is_empty());
    assert_eq!(stage.aws.group("od").instances.len(), 2);
}
