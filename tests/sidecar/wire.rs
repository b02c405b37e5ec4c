//! The gRPC side.

use spot_expander_testkit::cloud::{FakeCloud, on_demand, spot};
use spot_expander_testkit::request::{Fields, SECRET, field, framed, offer};
use spot_expander_testkit::sidecar::{Setup, Sidecar};
use tonic::Code;

const BEST_OPTIONS: &str = "/grpcplugin.Expander/BestOptions";

async fn spot_and_on_demand() -> FakeCloud {
    FakeCloud::with([spot("spot", "m5.large", 'a', 0.035), on_demand("od", "m5.large", 0.096)])
        .await
}

#[tokio::test]
async fn a_request_of_470_mib_gets_the_same_pick_and_a_tiny_reply() {
    let names: Vec<_> = (0..30).map(|n| format!("spot-{n}")).collect();
    let groups = names.iter().zip(0..).map(|(name, n)| {
        spot(name, &format!("m{n}.large"), 'a', if n == 17 { 0.02 } else { 0.04 })
    });
    let sidecar = Sidecar::on(&FakeCloud::with(groups).await).await;
    assert_eq!(sidecar.ask(&offer(&names)).await, ["spot-17"]);

    let huge = offer(&names).pods(0..2000).large_pods().encode();
    assert!(huge.len() > 460 << 20);
    let reply = sidecar.client.call(BEST_OPTIONS, huge).await.unwrap();
    assert_eq!(reply, field(1, [field(1, "spot-17"), vec![0x10, 2]].concat()));
    assert_eq!(sidecar.json("/v1/decisions").await["decisions"][0]["pods"], 2000);
}

#[tokio::test]
async fn old_fields_new_fields_or_both_give_the_same_arithmetic() {
    let sidecar = Sidecar::on(&spot_and_on_demand().await).await;
    for fields in [Fields::Old, Fields::New, Fields::Both] {
        assert_eq!(sidecar.ask(&offer(&["od", "spot"]).fields(fields)).await, ["spot"]);
        let best = &sidecar.json("/v1/decisions").await["decisions"][0]["options"][0];
        assert_eq!((&best["pods"], &best["work"]), (&4.into(), &7.0.into()), "{fields:?}");
    }
}

#[tokio::test]
async fn a_real_request_is_answered() {
    let aws = FakeCloud::with([spot("spot-m5-a", "m5.xlarge", 'a', 0.07)]).await;
    let capture = framed(include_bytes!("../fixtures/autoscaler-1.30.7-13-options.bin"));
    assert_eq!(Sidecar::on(&aws).await.client.best_options(capture).await.unwrap(), ["spot-m5-a"]);
}

#[tokio::test]
async fn a_refusal_is_logged_and_counted_since_the_autoscaler_hides_it() {
    let sidecar =
        Setup::new(&spot_and_on_demand().await).args(&["--max-request-size", "1MiB"]).start().await;
    let too_large = offer(&["spot", "od"]).pods(0..100).large_pods().encode();
    for (request, code, outcome) in [
        (too_large, Code::ResourceExhausted, "too-large"),
        (framed(&[0x0a, 9]), Code::InvalidArgument, "malformed"),
    ] {
        assert_eq!(sidecar.client.best_options(request).await.unwrap_err().code(), code);
        assert_eq!(
            sidecar.metric(&format!("requests_total{{outcome=\"{outcome}\"}}")).await,
            Some(1.0)
        );
    }
    sidecar.until_logged("raise --max-request-size").await;
    assert_eq!(sidecar.ask(&offer(&["spot", "od"])).await, ["spot"]);
}

#[tokio::test]
async fn nothing_of_a_pod_is_logged_stored_or_served() {
    let mut sidecar =
        Setup::new(&spot_and_on_demand().await).args(&["--log-level", "trace"]).start().await;
    sidecar
        .ask(&offer(&["spot", "od"]).annotated("token", SECRET).preferring("team", SECRET))
        .await;
    let mut seen = sidecar.get("/v1/decisions").await
        + &sidecar.get("/v1/groups").await
        + &sidecar.get("/metrics").await;
    sidecar.terminate().await;
    seen += &(sidecar.setup.log()
        + &std::fs::read_to_string(sidecar.setup.path("state.json")).unwrap());
    assert!(seen.contains("scale_ups") && !seen.contains(SECRET));
}

#[tokio::test]
async fn health_and_reflection_answer() {
    let sidecar = Sidecar::on(&spot_and_on_demand().await).await;
    let health = sidecar
        .client
        .call("/grpc.health.v1.Health/Check", framed(&field(1, "grpcplugin.Expander")));
    assert_eq!(health.await.unwrap(), [0x08, 1][..]);
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let services = sidecar.client.call(&path, framed(&field(7, "*"))).await.unwrap();
        assert!(String::from_utf8_lossy(&services).contains("grpcplugin.Expander"));
    }
}
