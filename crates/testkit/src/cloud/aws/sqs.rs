use std::time::Duration;

use serde_json::{Value, json};

use super::Account;

/// A message's receipt is its body, and it is delivered until it is deleted.
pub fn call(account: &mut Account, action: &str, body: &str) -> String {
    if action == "DeleteMessage" {
        let request: Value = serde_json::from_str(body).unwrap();
        account.queue.retain(|message| request["ReceiptHandle"] != *message);
        return "{}".into();
    }
    assert_eq!(action, "ReceiveMessage");
    account.delay.get_or_insert(Duration::from_millis(200));
    let messages = account.queue.iter().map(|body| json!({"Body": body, "ReceiptHandle": body}));
    json!({"Messages": messages.collect::<Value>()}).to_string()
}
