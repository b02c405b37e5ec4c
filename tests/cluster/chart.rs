//! The official chart over tests/fixtures/values.yaml. `AUTOSCALER_CHART` names its folder; without
//! that, the few values that we set are put on a copy of what it makes.

use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use spot_expander_testkit::manifests::{self, items, output_of};
use spot_expander_testkit::sidecar;

/// That of its Deployment and its service account.
pub const NAME: &str = "cluster-autoscaler-aws-cluster-autoscaler";
pub const VALUES: &str = "tests/fixtures/values.yaml";

pub fn is_real() -> bool {
    env::var_os("AUTOSCALER_CHART").is_some()
}

/// What the real chart makes of these values.
pub fn helm(values: &str) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values).unwrap();
    let mut helm = Command::new("helm");
    helm.args(["template", "cluster-autoscaler", "-n", "kube-system"]);
    helm.arg(env::var_os("AUTOSCALER_CHART").unwrap()).arg("-f").arg(file.path());
    manifests::objects(&output_of(&mut helm))
}

/// These values, with us added.
pub fn generated(values: &str, flags: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values).unwrap();
    let mut generate = sidecar::command();
    generate.args(["generate", "--image", "ours:1", "--values"]).arg(file.path());
    output_of(generate.args(flags.split_whitespace()))
}

/// `ours` is what `generate` made of the operator's values, or empty for those alone.
pub fn render(ours: &str) -> Vec<Value> {
    if is_real() {
        let theirs = fs::read_to_string(manifests::path(VALUES)).unwrap();
        return helm(if ours.is_empty() { &theirs } else { ours });
    }
    let mut objects = manifests::file("tests/fixtures/installed.yaml");
    let Some(values) = manifests::objects(ours).pop() else { return objects };
    let json = values.to_string().replace("{{ .Release.Namespace }}", "kube-system");
    let json = json.replace(r#"{{ include \"cluster-autoscaler.serviceAccountName\" . }}"#, NAME);
    let values: Value = serde_json::from_str(&json).unwrap();
    objects[0]["spec"]["template"]["metadata"]["annotations"] = values["podAnnotations"].clone();
    let pod = &mut objects[0]["spec"]["template"]["spec"];
    let command = pod["containers"][0]["command"].as_array_mut().unwrap();
    for (flag, value) in values["extraArgs"].as_object().unwrap() {
        let given = format!("--{flag}={value}").replace('"', "").into();
        match command
            .iter_mut()
            .find(|word| word.as_str().unwrap().starts_with(&format!("--{flag}=")))
        {
            Some(word) => *word = given,
            None => command.push(given),
        }
    }
    pod["containers"][0]["volumeMounts"] = values["extraVolumeMounts"].clone();
    (pod["initContainers"], pod["volumes"]) =
        (values["initContainers"].clone(), values["extraVolumes"].clone());
    objects.retain(|object| object["metadata"]["name"] != "theirs");
    objects.extend(items(&values["extraObjects"]).cloned());
    objects
}

/// Without our objects, containers, volumes, mounts, annotations and `grpc` flags, and in one order.
pub fn without_us(mut objects: Vec<Value>) -> Vec<Value> {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(list) => {
                let is_ours = |name: &Value| {
                    name.as_str().is_some_and(|name| {
                        name.starts_with("spot-expander") || name.starts_with("--grpc-expander-")
                    })
                };
                list.retain(|object| {
                    ![object, &object["name"], &object["metadata"]["name"]].into_iter().any(is_ours)
                });
                list.iter_mut().for_each(strip);
            }
            Value::Object(fields) => {
                fields.retain(|key, _| !key.starts_with("spot-expander.io/"));
                fields.values_mut().for_each(strip);
                fields.retain(|key, value| key != "annotations" || *value != json!({}));
            }
            Value::String(flag) => *flag = flag.replace("--expander=grpc,", "--expander="),
            _ => {}
        }
    }
    objects
        .sort_by_key(|object| (object["kind"].to_string(), object["metadata"]["name"].to_string()));
    let mut all = Value::Array(objects);
    strip(&mut all);
    serde_json::from_value(all).unwrap()
}
