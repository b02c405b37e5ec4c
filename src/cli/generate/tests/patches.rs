//! The patch for a cluster-autoscaler that has the sidecar of an earlier release.

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::json;
use spot_expander_core::model::CommandLine;

use super::*;
use crate::cli::generate::tuned::{TUNED, operators_line};
use crate::kube::Autoscaler;

const IN_PARTS: [&str; 3] =
    ["--max-nodes-per-scaleup=3", "--kube-client-qps=100", "--kube-client-burst=200"];

/// `settings` has its flags and variables, and `written` those that are ours.
fn running(settings: &str, written: &str) -> Running {
    let wiring = "--cloud-provider=aws --expander=grpc,random --grpc-expander-url=127.0.0.1:7000 --grpc-expander-cert=/ca.crt";
    let (words, variables): (Vec<_>, Vec<_>) =
        wiring.split(' ').chain(settings.split_whitespace()).partition(|it| it.starts_with("--"));
    let variables = variables.iter().map(|it| it.split_once('=').unwrap());
    let env: Value =
        variables.clone().map(|(name, value)| sidecar::variable(name, value)).collect();
    let container = json!({"name": "ca", "args": words, "env": env});
    let ours = json!({
        "name": "spot-expander",
        "image": "ours:1",
        "env": [sidecar::variable("SPOT_EXPANDER_OBSERVE", "false")],
        "ports": [{"name": "expander-admin", "containerPort": 7001}],
    });
    let pod = json!({"serviceAccountName": "theirs", "initContainers": [ours], "containers": [container]});
    let deployment: Deployment = serde_json::from_value(json!({
        "metadata": {"name": "ca", "namespace": "infra"},
        "spec": {"template": {"metadata": {"annotations": {TUNED: written}}, "spec": pod}},
    }))
    .unwrap();
    let mut line = CommandLine::new("ca:v1.36.1", words);
    line.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
    let (pod, container) =
        (serde_json::from_value(pod).unwrap(), serde_json::from_value(container).unwrap());
    let autoscaler = Autoscaler { deployment, pod, container, line };
    let data = json!({"config.yaml": "# Mine.\nrebalance: { labelNodes: true }\n"});
    Running { operators_line: operators_line(&autoscaler), autoscaler, data, location: None }
}

fn pod(running: &Running, flags: &str) -> Value {
    let (patch, _) = running.generate(&wanted(flags), Some(Path::new("objects"))).unwrap();
    yaml::parse(&patch.text).unwrap()["spec"]["template"]["spec"].take()
}

/// Those that follow the wiring.
fn flags(running: &Running, flags: &str) -> Vec<Value> {
    items(&pod(running, flags)["containers"][0]["args"]).skip(4).cloned().collect()
}

#[test]
fn the_mode_moves_to_the_config_map_which_comes_with_roles_for_the_real_account() {
    let running = running("", "");
    let deleted = json!({"name": "SPOT_EXPANDER_OBSERVE", "$patch": "delete"});
    assert!(items(&pod(&running, "")["initContainers"][0]["env"]).any(|it| *it == deleted));
    let (_, objects) =
        running.generate(&wanted("--prometheus-label a=b"), Some(Path::new("objects"))).unwrap();
    for part in [
        "# Mine.",
        "mode: pick",
        "spot-expander-mark",
        "name: theirs, namespace: infra",
        "{{ $labels.",
    ] {
        assert_has(&objects, part);
    }
    assert!(!objects.contains("kube-system") && !objects.contains("spot-expander-drain"));
    assert_has(&running.generate(&wanted(""), None).err().unwrap().to_string(), "give --objects");
}

#[test]
fn a_flag_that_we_wrote_gives_way_only_to_a_mode_that_is_asked_for() {
    let flag = "--frequent-loops-enabled=false";
    let picking = running(flag, flag);
    assert_eq!([flags(&picking, ""), flags(&picking, "--mode pick")], [[flag]; 2]);
    assert_eq!(
        flags(&picking, "--mode handover"),
        [&["--scan-interval=2s"], &IN_PARTS[..]].concat()
    );
    assert_eq!(flags(&picking, "--mode shadow"), [""; 0]);
}

#[test]
fn the_operators_flag_stays_in_every_mode() {
    for (settings, written, theirs) in [
        ("--scan-interval=2s", "", "--scan-interval=2s"),
        ("--scan-interval=5s", "--scan-interval=2s", "--scan-interval=5s"),
        ("--scan-interval=5s --scan-interval=2s", "--scan-interval=2s", "--scan-interval=5s"),
    ] {
        let running = running(settings, written);
        assert_eq!(flags(&running, "--mode handover"), [&[theirs], &IN_PARTS[..]].concat());
        assert_eq!(flags(&running, "--mode shadow"), [theirs]);
    }
}

#[test]
fn the_shadow_deletes_only_the_variables_that_still_have_our_value() {
    let fast = "AZURE_ENABLE_FAST_DELETE_ON_FAILED_PROVISIONING";
    let running = running(
        &format!("--cloud-provider=azure {fast}=true AZURE_VMSS_VMS_CACHE_TTL=60"),
        &format!("{fast}=true AZURE_VMSS_VMS_CACHE_TTL=5"),
    );
    let variables = |flags| pod(&running, flags)["containers"][0]["env"].take();
    assert_eq!(variables("--mode shadow"), json!([{"name": fast, "$patch": "delete"}]));
    assert_eq!(variables(""), json!([{"name": fast, "value": "true"}]));
}
