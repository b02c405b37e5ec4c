use std::fs;

use serde_json::{Value, json};
use spot_expander_core::record::SharedLedger;

use crate::store::StateFile;

/// Captured from that release on a busy cluster, with hand-over on and spot being taken back.
const OF_E67F5D0: &str = include_str!("../../../tests/fixtures/e67f5d0/state.json");
const STORED: [&str; 3] = [
    include_str!("../../../tests/fixtures/state-1.json"),
    include_str!("../../../tests/fixtures/9852418/state.json"),
    OF_E67F5D0,
];

/// What only size writes and the rules on families read, by the part of the state that held it.
const RETIRED: [(&str, &[&str]); 4] = [
    ("fleet", &["protected"]),
    ("backoffs", &["dry_families"]),
    ("waits", &["answered", "unanswered_since", "failed_families"]),
    (
        "scale_ups",
        &[
            "sizes",
            "superseded",
            "crowded",
            "refused",
            "declined",
            "held",
            "equivalence",
            "ours",
            "replaces",
            "class",
            "lingers",
            "announced",
        ],
    ),
];

fn opened_and_saved(stored: &str) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state.json");
    fs::write(&path, stored).unwrap();
    let (file, state) = StateFile::open(dir.path());
    file.write(&state).unwrap();
    assert_eq!(StateFile::open(dir.path()).1, state);
    serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap()["facts"].take()
}

fn remove(value: &mut Value, keys: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
            fields.values_mut().for_each(|field| remove(field, keys));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, keys)),
        _ => {}
    }
}

fn each(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    }
}

/// Format 1 wrote these as pairs.
fn name_pair(pair: &mut Value, [first, second]: [&str; 2]) {
    if pair.is_array() {
        *pair = json!({ first: pair[0], second: pair[1] });
    }
}

#[test]
fn all_that_a_release_stored_is_there_once_it_has_been_opened_and_saved() {
    for stored in STORED {
        let mut saved = opened_and_saved(stored);
        let mut old = serde_json::from_str::<Value>(stored).unwrap()["facts"].take();
        for (part, keys) in RETIRED {
            remove(&mut old[part], keys);
            remove(&mut saved[part], &["announced"]);
        }
        for scale_up in each(&mut old["scale_ups"]) {
            remove(&mut scale_up["attempts"], &["work"]);
        }
        for group in each(&mut old["fleet"]) {
            name_pair(&mut group["availability"], ["chance", "read_at"]);
            // Tags that say nothing are left out.
            let empty = json!({"price": null, "discount": null, "tier": null, "mistakes": []});
            if group["group"]["tags"] == empty {
                remove(group, &["tags"]);
            }
        }
        for part in ["fleet", "prices", "backoffs", "scale_ups", "waits", "fallbacks"] {
            assert_eq!(saved[part], old[part], "{part}");
        }
        remove(&mut old["ledger"], &["overruled"]);
        assert_holds(&saved["ledger"], &old["ledger"]);

        let mut births = old["interruptions"]["births"].clone();
        for birth in each(&mut births) {
            name_pair(birth, ["group", "after"]);
        }
        assert_eq!(saved["losses"]["births"], births);
        assert_eq!(saved["losses"]["bursts"], old["interruptions"]["bursts"]);
        let raises = each(&mut old["raises"]);
        let nodes: u64 = raises.iter().map(|raise| raise["nodes"].as_u64().unwrap()).sum();
        assert_eq!(each(&mut saved["launches"]["hour"]).len() as u64, nodes);
    }
}

#[test]
fn notices_and_recommendations_are_kept() {
    let at = "2026-12-30T10:00:00Z";
    let mut stored: Value = serde_json::from_str(OF_E67F5D0).unwrap();
    stored["facts"]["interruptions"]["notices"] = json!({"i-1": at});
    stored["facts"]["interruptions"]["recommendations"] = json!({"i-2": ["spot-m5", at]});
    assert_eq!(
        opened_and_saved(&stored.to_string())["notices"],
        json!({"interruptions": {"i-1": at}, "recommendations": {"i-2": {"group": "spot-m5", "at": at}}})
    );
}

/// Everything that `old` has, with the same value.
fn assert_holds(new: &Value, old: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(key, old)| assert_holds(&new[key], old)),
        _ => assert_eq!(new, old),
    }
}

/// The config map holds the same two values as the state file, in the same form.
#[test]
fn the_ledger_that_had_no_number_opens_whole_and_a_later_one_is_refused() {
    let facts = &serde_json::from_str::<Value>(OF_E67F5D0).unwrap()["facts"];
    let mut stored = json!({"ledger": facts["ledger"], "fallbacks": facts["fallbacks"]});
    stored["ledger"]["overruled"] = json!({"i-1": ["od", -0.25]});
    let mut saved = json!(serde_json::from_str::<SharedLedger>(&stored.to_string()).unwrap());
    assert_eq!(saved["ledger"]["credits"], json!({"i-1": {"group": "od", "shadow": -0.25}}));
    remove(&mut stored["ledger"], &["overruled"]);
    assert_holds(&saved, &stored);

    assert_eq!(std::mem::replace(&mut saved["version"], 3.into()), 2);
    assert!(serde_json::from_value::<SharedLedger>(saved).is_err());
}
