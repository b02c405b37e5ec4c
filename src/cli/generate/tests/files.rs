//! The forms that a file of values comes in, and what must stay of it.

use serde_json::json;

use super::*;

fn under(head: &str, values: &str) -> String {
    let depth = yaml::indent(head.lines().last().unwrap()) + 2;
    format!("{head}\n{}", textwrap::indent(values, &" ".repeat(depth)))
}

const FLUX: &str = "apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: { name: ca, namespace: flux-system }
spec:
  targetNamespace: infra
  chart:
    spec: { chart: cluster-autoscaler, version: 9.59.0 }
  values:";

const ARGO: &str = "apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: { name: app }
spec:";

fn assert_keeps_lines(before: &str, after: &str) {
    let mut lines = after.lines();
    for line in before.lines() {
        assert!(lines.any(|kept| kept == line), "{line:?} is lost or out of order in:\n{after}");
    }
}

#[test]
fn each_wrapper_comes_back_around_the_same_values_and_names_the_charts_secret() {
    let argo = |rest: &str| format!("{ARGO}\n{rest}");
    let sources = "  sources:\n    - { ref: other }\n    - chart: cluster-autoscaler\n      helm:\n        releaseName: named\n        valuesObject:";
    for (file, secret) in [
        (under(FLUX, AZURE), "infra-ca-azure-cluster-autoscaler"),
        (
            under(&argo("  source:\n    helm:\n      valuesObject:"), AZURE),
            "app-azure-cluster-autoscaler",
        ),
        (
            under(&argo("  source:\n    helm:\n      values: |"), AZURE),
            "app-azure-cluster-autoscaler",
        ),
        (under(&argo(sources), AZURE), "named-azure-cluster-autoscaler"),
        (under(FLUX, &under("other: { replicas: 2 }\nscaler:", AZURE)), "infra-ca-azure-scaler"),
        (
            format!(
                "---\nkind: Namespace\napiVersion: v1\n--- # ours\n{}---\n# the end\n",
                under(FLUX, AZURE)
            ),
            "infra-ca-azure-cluster-autoscaler",
        ),
    ] {
        let printed = install(&file);
        assert_keeps_lines(&file, &printed);
        assert_eq!(variable(&printed, "ARM_CLIENT_ID").unwrap(), format!("{secret}/ClientID"));
        let plain = install(&format!("{AZURE}secretKeyRefNameOverride: {secret}\n"));
        assert_eq!(values_in(&printed)["extraObjects"], values_in(&plain)["extraObjects"]);
    }
}

#[test]
fn an_umbrella_charts_globals_fill_its_templates() {
    let values = "autoDiscovery: { clusterName: '{{ .Values.global.name }}' }\nawsRegion: '{{.Values.global.region}}'\n";
    let printed =
        install(&under("global: { name: prod, region: eu-west-1 }\ncluster-autoscaler:", values));
    assert_eq!(variable(&printed, "AWS_REGION").unwrap(), "eu-west-1");
    assert_has(
        &variable(&printed, "SPOT_EXPANDER_NODE_GROUP_AUTO_DISCOVERY").unwrap(),
        "autoscaler/prod",
    );
}

#[test]
fn comments_order_and_the_spelling_of_scalars_stay() {
    let file = "# Production.
replicaCount: 2 # for the upgrade
autoDiscovery:
    clusterName: prod

extraArgs:
    v: 4
    # skip-nodes-with-system-pods: false
    max-nodes-total: 18446744073709551617
podAnnotations: &notes
    switch: \"on\"
    version: '1.10'
extraVolumes:
# The roots.
- name: roots
  secret: {secretName: roots, defaultMode: 0644}
image: {tag: 1.10}
# The end.
";
    let printed = install(file);
    assert_keeps_lines(file, &printed);
    let windows = |text: &str| text.replace('\n', "\r\n");
    assert_eq!(install(&format!("\u{feff}{}", windows(file))), windows(&printed));
}

#[test]
fn a_line_that_must_be_written_anew_keeps_its_meaning_and_its_comments() {
    let flow = "podAnnotations: {a: 'on', b: '1.10', c: '0644', d: '12345678901234567890'} # why
extraVolumes: [{name: roots, secret: {defaultMode: 0644, optional: yes}}]
extraArgs: {}
  # v: 4
";
    let printed = install(&format!("{AWS}{flow}"));
    for part in [
        "a: \"on\"",
        "b: \"1.10\"",
        "c: \"0644\"",
        "d: \"12345678901234567890\"",
        "# why",
        "# v: 4",
    ] {
        assert_has(&printed, part);
    }
    assert_has(&printed, "defaultMode: 420, optional: true");
}

#[test]
fn json_and_the_heading_of_helm_get_values_are_taken() {
    let expected = values_in(&install(AWS));
    for file in
        [format!("{:#}", yaml::parse(AWS).unwrap()), format!("USER-SUPPLIED VALUES:\n{AWS}")]
    {
        assert_eq!(values_in(&install(&file)), expected);
    }
}

#[test]
fn any_text_is_printed_so_that_it_reads_back() {
    for text in [
        "",
        "a: b",
        " a\nb\n",
        "\n a\n",
        "a\n\n",
        "a\n# b",
        "a \n\tb\n",
        "it's \"so\"",
        "\\n",
        "Null",
        "é\u{1b}\n",
    ] {
        let value = json!({"key": text, "list": [text, {"name": text}, [text]], text: 1});
        assert_eq!(yaml::parse(&yaml::print(&value)).unwrap(), value, "{text:?}");
    }
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_fix() {
    for (file, fix) in [
        (String::new(), "use --in-place"),
        ("replicaCount: 2\n".into(), "give the file that has them"),
        ("- 7\n".into(), "give the file that has them"),
        (format!("a: 1\n---\n{AWS}b: [\n"), "line 6"),
        (format!("{AWS}---\n{AWS}"), "a file of its own"),
        (format!("{AWS}extraArgs: [v]\n"), "extraArgs must be a map"),
        (format!("{AWS}extraArgs: &flags {{ v: 4 }}\nother: *flags\n"), "write those out"),
        (format!("{AWS}extraArgs: {{ grpc-expander-url: other }}\n"), "can ask only one"),
        (AWS.replace("us-east-1", "'{{ include \"region\" . }}'"), "write its value out"),
        (AWS.replace("us-east-1", "'{{ .Values.awsRegion }}'"), "has no end"),
        (under(&FLUX.replace("9.59.0", "9.41.0"), AWS), "chart 9.41.0 renders no sidecar"),
        (AZURE.into(), "--release"),
    ] {
        assert_has(&refusal(&file, "--image ours:1"), fix);
    }
    assert_has(&refusal(AWS, "--mode pick"), "give --image");
}

#[test]
fn items_of_the_wrong_shape_cause_no_panic() {
    let odd = "initContainers: [7, {name: spot-expander, image: ours, env: 7, args: {}}]
extraObjects: [7, {kind: PodMonitor, metadata: {name: spot-expander, labels: 7}}, {metadata: []}]
extraVolumes: [[], {name: spot-expander, emptyDir: 7}]
extraVolumeMounts: [7]
extraVolumeSecrets: {a: 7}
extraEnvSecrets: 7
serviceMonitor: 7
";
    assert_eq!(checked(&generate(&format!("{AWS}{odd}"), "--mode handover")), Ok(Mode::Handover));
}

#[test]
fn a_mistake_in_the_config_is_reported_with_its_line_in_the_file() {
    let argo = format!("{ARGO}\n  source:\n    helm:\n      values: |");
    for file in [AWS.into(), under(&argo, AWS)] {
        let file = configured(&install(&file), "mode: pick\nbudgit: 1");
        let line = file.lines().position(|line| line.contains("budgit")).unwrap() + 1;
        assert_has(&checked(&file).unwrap_err(), &format!("line {line},"));
        assert_has(&refusal(&file, ""), &format!("line {line},"));
    }
}

#[test]
fn removing_us_gives_the_file_back() {
    let file = format!(
        "{AWS}# Ours.\nextraArgs:\n  expander: priority\nextraObjects:\n  - {{ kind: Secret }}\n"
    );
    let live = generate(
        &configured(&install(&file), "rebalance: {interruptions: true}"),
        "--mode handover --prometheus-label a=b",
    );
    assert_eq!(
        crate::cli::generate::values::remove(&document_in(&live).unwrap()).unwrap().text,
        file
    );
}
