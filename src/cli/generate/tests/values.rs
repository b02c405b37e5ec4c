//! What is added to the chart's values.

use serde_json::json;

use super::*;

const DRAINS: &str = "mode: pick\nrebalance: { return: { mode: grace } }";
const TTL: &str = "AZURE_VMSS_VMS_CACHE_TTL";
const FAST_DELETE: &str = "AZURE_ENABLE_FAST_DELETE_ON_FAILED_PROVISIONING";
/// Its mode is in the variables of its sidecar.
const EARLIER: &str = include_str!("../../../../tests/fixtures/earlier-values.yaml");

/// All that the pod's template is made of.
fn pod(file: &str) -> Value {
    let mut values = values_in(file);
    values["extraObjects"].take();
    values
}

fn object(file: &str, kind: &str, name: &str) -> Value {
    let values = values_in(file);
    let mut objects = items(&values["extraObjects"]);
    objects
        .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
        .cloned()
        .unwrap_or_default()
}

/// The endings of the names of its roles.
fn roles(file: &str) -> String {
    let values = values_in(file);
    let roles = items(&values["extraObjects"]).filter(|object| object["rules"].is_array());
    let mut names: Vec<_> =
        roles.map(|role| text(&role["metadata"]["name"]).replace("spot-expander-", "")).collect();
    names.dedup();
    names.join(" ")
}

#[test]
fn a_new_install_is_in_shadow_even_without_its_mode_and_has_no_local_storage() {
    let file = install(AWS);
    assert_eq!(
        [checked(&file), checked(&configured(&file, "# none"))],
        [const { Ok(Mode::Shadow) }; 2]
    );
    assert_eq!(variable(&file, "SPOT_EXPANDER_OBSERVE"), None);
    let values = values_in(&file);
    assert_eq!(values["extraVolumes"][0]["emptyDir"]["medium"], "Memory");
    assert_eq!(values["extraArgs"]["expander"], "grpc,least-waste");
}

#[test]
fn no_edit_of_the_config_changes_the_pod() {
    let tuned = generate(&install(AWS), "--mode handover");
    assert_eq!(values_in(&tuned)["extraArgs"]["scan-interval"], "2s");
    for config in ["mode: shadow", "mode: pick", DRAINS, "decay: [{ name: a, over: 1h }]"] {
        assert_eq!(pod(&generate(&configured(&tuned, config), "")), pod(&tuned));
    }
}

#[test]
fn the_tuning_follows_the_mode_that_is_asked_for_and_leaves_the_operators_flags() {
    let shadow = install(&format!("{AWS}extraArgs: {{ kube-client-qps: 50 }}\n"));
    let picking = generate(&shadow, "--mode pick");
    assert_eq!(values_in(&picking)["extraArgs"]["frequent-loops-enabled"], "false");
    let flags = values_in(&generate(&picking, "--mode handover"))["extraArgs"].take();
    assert_eq!(
        [&flags["frequent-loops-enabled"], &flags["kube-client-qps"]],
        [&Value::Null, &json!(50)]
    );
    assert_eq!(generate(&picking, "--mode shadow"), shadow);
}

#[test]
fn every_way_to_set_something_in_the_chart_counts() {
    for theirs in ["extraArgs: { scan-interval_1: 7s }", "customArgs: [--scan-interval, 7s]"] {
        let file = generate(&format!("{AWS}{theirs}"), "--image a --mode handover");
        assert!(values_in(&file)["extraArgs"]["scan-interval"].is_null(), "{file}");
    }
    for key in ["extraEnvConfigMaps", "extraEnvSecrets"] {
        let file = generate(
            &format!("{AZURE}{key}: {{ {TTL}: {{ key: a }} }}"),
            "--image a --mode pick --release ca",
        );
        assert_eq!(values_in(&file)["extraEnv"], json!({FAST_DELETE: "true"}));
    }
    let custom = values_in(&install(&format!("{AWS}customArgs: [--expander=price]")));
    assert_eq!(custom["customArgs"], json!(["--expander=price", "--expander=grpc,price"]));
}

#[test]
fn an_unknown_release_gets_no_flag_that_could_stop_it() {
    let file = AWS.replace("v1.36.1", "latest");
    let printed = attempt(&file, "--image a --mode handover").unwrap();
    assert!(!printed.text.contains("max-nodes-per-scaleup"));
    assert_has(&printed.notes.join("\n"), "give --autoscaler-version");
    let told = generate(&file, "--image a --mode handover --autoscaler-version 1.32");
    assert_has(&told, "max-nodes-per-scaleup");
    assert_has(&told, "grpc,random");
}

#[test]
fn each_feature_gets_its_roles_and_check_names_those_that_are_missing() {
    for (config, expected) in [
        ("rebalance: { interruptions: true, dryRun: true }", "ledger plan"),
        ("rebalance: { labelNodes: true }", "ledger plan mark"),
        ("decay: [{ name: a, over: 1h }]", "ledger plan mark"),
        ("decay: [{ name: a, over: 1h, dimension: cpu, swap: true }]", "ledger plan mark drain"),
        (DRAINS, "ledger plan mark drain"),
        (
            "rebalance: { consolidateBelow: 50%, singleReplica: surge }",
            "ledger plan mark drain surge",
        ),
    ] {
        let edited = configured(&install(AWS), config);
        assert_has(&checked(&edited).unwrap_err(), "lack the roles for planning drains or decay");
        assert_eq!(roles(&generate(&edited, "")), expected, "{config}");
    }
}

#[test]
fn a_role_outlasts_its_feature_until_it_is_pruned() {
    let draining = generate(&configured(&install(AWS), DRAINS), "--allow-surge");
    let stopped = draining.replace("rebalance: {", "rebalance: { stop: true,");
    assert_eq!(generate(&stopped, ""), stopped);
    assert_eq!(roles(&generate(&stopped, "--prune")), "ledger");
}

#[test]
fn roles_go_where_cluster_autoscaler_keeps_its_config_maps() {
    let file = install(&format!("{AWS}extraArgs: {{ namespace: other }}"));
    let namespace = |name| object(&file, "RoleBinding", name)["metadata"]["namespace"].take();
    assert_eq!(
        [namespace("spot-expander-config"), namespace("spot-expander-ledger")],
        [chart::NAMESPACE, "other"]
    );
    assert_eq!(object(&file, "Role", "spot-expander-config")["rules"][0]["verbs"], json!(["get"]));
}

#[test]
fn cluster_api_gets_the_roles_that_its_own_cluster_can_hold() {
    for (mode, expected, kubeconfig) in [
        ("incluster-incluster", "ledger machines withdrawals", None),
        ("incluster-kubeconfig", "ledger", Some("/etc/kubernetes/mgmt-kubeconfig")),
        (
            "kubeconfig-incluster",
            "config machines withdrawals",
            Some("/etc/spot-expander/own-kubeconfig"),
        ),
        ("single-kubeconfig", "config", None),
    ] {
        let values = format!(
            "cloudProvider: clusterapi\nclusterAPIMode: {mode}\nautoDiscovery: {{ namespace: fleet }}"
        );
        let file = generate(&values, "--image a --mode handover");
        assert_eq!(roles(&file), expected);
        assert_eq!(variable(&file, "SPOT_EXPANDER_MACHINE_KUBECONFIG").as_deref(), kubeconfig);
        let role = object(&file, "Role", "spot-expander-machines");
        assert!(role.is_null() || role["metadata"]["namespace"] == "fleet");
    }
}

#[test]
fn monitoring_comes_only_with_a_sign_of_the_prometheus_operator_and_with_its_labels() {
    let places = |theirs: &str, flags: &str| {
        let file = generate(&format!("{AWS}{theirs}"), &format!("--image a {flags}"));
        ["PodMonitor", "PrometheusRule"].map(|kind| {
            let metadata = &object(&file, kind, "spot-expander")["metadata"];
            format!("{} {}", text(&metadata["namespace"]), metadata["labels"]).replace('"', "")
        })
    };
    assert_eq!(places("", ""), [" null"; 2]);
    assert_eq!(places("", "--prometheus-label a=b"), ["{{ .Release.Namespace }} {a:b}"; 2]);
    assert_eq!(
        places("serviceMonitor: { enabled: true }", ""),
        ["monitoring {release:prometheus-operator}"; 2]
    );
    let both =
        "serviceMonitor: { enabled: true, namespace: seen, selector: { release: null, a: 1 } }
prometheusRule: { enabled: true, additionalLabels: { role: rules } }";
    assert_eq!(places(both, ""), ["seen {a:1}", "monitoring {role:rules}"]);
}

#[test]
fn the_sidecar_follows_the_values_and_keeps_the_operators_additions() {
    let proxy = "extraEnv: { HTTPS_PROXY: proxy, OTHER: x }\nextraVolumeSecrets: { keys: { mountPath: /keys } }\nenvFromSecret: cloud\n";
    let first = install(&format!("{AWS}{proxy}"));
    assert_eq!(
        [variable(&first, "HTTPS_PROXY"), variable(&first, "OTHER")],
        [Some("proxy".into()), None]
    );
    assert_has(&first, "{ name: keys, mountPath: /keys, readOnly: true }");

    let own = "    env:\n      - { name: AWS_ROLE_ARN, value: own } # ours\n";
    let edited =
        first.replace(proxy, "").replacen("us-east-1", "eu-west-1", 1).replace("    env:\n", own);
    let second = generate(&edited.replace("192Mi", "256Mi"), "");
    assert_eq!(variable(&second, "AWS_REGION").unwrap(), "eu-west-1");
    assert!(second.contains(own) && second.contains("256Mi"));
    assert!(
        !["HTTPS_PROXY", "/keys", "envFrom"].iter().any(|gone| second.contains(gone)),
        "{second}"
    );
}

#[test]
fn gcp_needs_its_project_and_takes_several_prefixes() {
    let file = "cloudProvider: gce\nautoDiscovery: { clusterName: any }
autoscalingGroupsnamePrefix: [{ name: a, minSize: 0, maxSize: 9 }, { name: b, minSize: 1, maxSize: 2 }]";
    assert_has(&refusal(file, "--image a"), "give --project");
    let printed = generate(file, "--image a --project mine");
    assert_eq!(variable(&printed, "GOOGLE_CLOUD_PROJECT").unwrap(), "mine");
    assert_eq!(
        values_in(&printed)["initContainers"][0]["args"][2],
        "--node-group-auto-discovery=mig:namePrefix=b,min=1,max=2"
    );
}

#[test]
fn the_policy_is_that_of_the_mode_with_the_clusters_name() {
    let policy = |flags| attempt(&install(AWS), flags).unwrap().policy;
    assert!(policy("").contains("pricing:GetProducts") && !policy("").contains("LaunchInstances"));
    let launching = policy("--mode handover");
    assert_has(&launching, "aws:ResourceTag/k8s.io/cluster-autoscaler/prod");
    assert!(serde_json::from_str::<Value>(launching.split_once('\n').unwrap().1).is_ok());
}

#[test]
fn a_file_of_an_earlier_release_keeps_its_mode_and_its_tuning() {
    let with = |observe: bool, handover: bool| {
        let set = |file: &str, name, old: bool, new: bool| {
            let line = |value| format!("{name}\n    value: \"{value}\"");
            assert_has(file, &line(old));
            file.replace(&line(old), &line(new))
        };
        set(&set(EARLIER, "OBSERVE", false, observe), "HANDOVER", true, handover)
    };
    for (file, mode) in [
        (with(true, false), Mode::Shadow),
        (with(true, true), Mode::Shadow),
        (with(false, false), Mode::Pick),
        (with(false, true), Mode::Handover),
    ] {
        assert_has(
            &checked(&file).unwrap_err(),
            "lack the roles for the config map and the ledger",
        );
        for file in [format!("{AWS}{file}"), file] {
            let printed = generate(&file, "");
            assert_eq!(checked(&printed), Ok(mode));
            assert!(!printed.contains("_OBSERVE") && !printed.contains("_HANDOVER"));
            assert_eq!(variable(&printed, "SPOT_EXPANDER_CONFIG_MAP").unwrap(), "spot-expander");
            assert_eq!(values_in(&printed)["extraArgs"], values_in(&file)["extraArgs"]);
            assert!(!generate(&printed, "--mode shadow").contains("scan-interval"));
        }
    }
}

#[test]
fn the_values_of_deploy_helm_are_as_generate_would_have_them() {
    for file in [
        include_str!("../../../../deploy/helm/aws.yaml"),
        include_str!("../../../../deploy/helm/azure.yaml"),
        include_str!("../../../../deploy/helm/gcp.yaml"),
    ] {
        assert_eq!(generate(file, ""), file);
    }
}

#[test]
fn a_config_that_is_kept_elsewhere_is_not_overruled() {
    let file = install(AWS);
    for edited in [
        file.replace("/etc/spot-expander/config.yaml", "/etc/mine.yaml"),
        file.replace("configMap: { name: spot-expander", "configMap: { name: mine"),
    ] {
        assert_has(&refusal(&edited, ""), "move your config there");
    }
}
