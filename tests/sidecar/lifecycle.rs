//! Starts, stops and crashes: the state file and the certificates.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use spot_expander_testkit::cloud::{FakeCloud, Fault, NO_CAPACITY, on_demand, spot};
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::{Client, offer};
use spot_expander_testkit::sidecar::{Setup, Sidecar, text};

const ALL: [&str; 4] = ["dry", "cheap", "dear", "od"];

async fn one_dry_group() -> FakeCloud {
    FakeCloud::with([
        spot("dry", "m5.large", 'a', 0.02).logged("Failed", NO_CAPACITY, 5),
        spot("cheap", "c5.large", 'a', 0.03),
        spot("dear", "r5.large", 'a', 0.04),
        on_demand("od", "m5.large", 0.096),
    ])
    .await
}

fn state(sidecar: &Sidecar) -> String {
    fs::read_to_string(sidecar.setup.path("state.json")).unwrap_or_default()
}

#[tokio::test]
async fn after_kill_9_with_the_cloud_gone_trust_and_picks_are_as_before() {
    let aws = one_dry_group().await;
    let mut sidecar = Sidecar::on(&aws).await;
    assert_eq!(sidecar.ask(&offer(&ALL)).await, ["cheap"]);
    eventually("the state is saved", async || state(&sidecar).contains("\"named\":[\"cheap\"]"))
        .await;
    aws.fault("*", Fault::Hang);
    sidecar.restart().await;
    assert_eq!(sidecar.ask(&offer(&ALL)).await, ["cheap"]);
}

#[tokio::test]
async fn sigterm_is_a_clean_exit_and_secrets_are_private() {
    let mut sidecar = Sidecar::on(&one_dry_group().await).await;
    sidecar.ask(&offer(&ALL)).await;
    assert!(sidecar.terminate().await.success());
    assert!(state(&sidecar).contains("capacity"));
    let mode = |name| fs::metadata(sidecar.setup.path(name)).unwrap().permissions().mode() & 0o077;
    assert_eq!((mode("ca.key"), mode("state.json")), (0, 0));
}

#[tokio::test]
async fn a_corrupt_state_file_is_set_aside_whole() {
    let broken = r#"{"version":1,"facts":{"fle"#;
    let sidecar = Setup::new(&one_dry_group().await).file("state.json", broken).start().await;
    assert_eq!(sidecar.ask(&offer(&ALL)).await, ["cheap"]);
    sidecar.until_logged("set aside").await;
    let mut files = fs::read_dir(&sidecar.setup.dir).unwrap().map(|file| file.unwrap().path());
    let aside = files.find(|path| path.to_str().unwrap().contains("corrupt")).unwrap();
    assert_eq!(fs::read_to_string(aside).unwrap(), broken);
}

#[tokio::test]
async fn a_newer_releases_state_file_is_never_overwritten() {
    let newer = r#"{"version":99,"something":"else"}"#;
    let mut sidecar = Setup::new(&one_dry_group().await).file("state.json", newer).start().await;
    assert_eq!(sidecar.ask(&offer(&ALL)).await, ["cheap"]);
    sidecar.until_logged("newer release").await;
    assert_eq!(sidecar.metric("state_saved").await, Some(0.0));
    sidecar.terminate().await;
    assert_eq!(state(&sidecar), newer);
}

#[tokio::test]
async fn a_users_pair_is_reloaded_and_half_a_rotation_does_no_harm() {
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let setup = Setup::new(&one_dry_group().await)
        .file("ca.crt", &old.cert.pem())
        .file("tls.key", &old.signing_key.serialize_pem());
    let sidecar = setup.args(&["--tls-cert", "ca.crt", "--tls-key", "tls.key"]).start().await;
    let trusting = async |root: String| {
        Client::new(sidecar.address, root.as_bytes())
            .best_options(offer(&ALL).encode())
            .await
            .is_ok()
    };

    fs::write(sidecar.setup.path("ca.crt"), new.cert.pem()).unwrap();
    sidecar.until_logged("still serving the previous certificate").await;
    assert!(trusting(old.cert.pem()).await && !trusting(new.cert.pem()).await);
    sidecar.until_logged("TLS handshake failed").await;

    fs::write(sidecar.setup.path("tls.key"), new.signing_key.serialize_pem()).unwrap();
    eventually("the new pair is served", async || trusting(new.cert.pem()).await).await;
}

#[tokio::test]
async fn a_bad_start_names_its_cause() {
    let aws = one_dry_group().await;
    let setup = || Setup::new(&aws);
    for (setup, cause) in [
        (setup().config("budget:\n  tries: 2"), "line 2"),
        (setup().args(&["--config", "absent.yaml"]), "absent.yaml"),
        (setup().args(&["--node-group-auto-discovery", "tag=a"]), "asg:tag=KEY"),
        (setup().args(&["--tls-cert", "absent.crt", "--tls-key", "absent.key"]), "absent.key"),
        (setup().args(&["--kubeconfig", "absent.conf"]), "absent.conf"),
    ] {
        let output = setup.output();
        assert!(!output.status.success() && text(&output.stderr).contains(cause), "{output:?}");
    }
}
