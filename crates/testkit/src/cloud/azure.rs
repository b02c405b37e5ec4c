//! Azure, in the shapes of its REST specifications: Compute 2024-07-01, Resource SKUs 2021-07-01,
//! placement scores
//! 2025-06-05, Activity Log 2015-04-01 and Retail Prices 2023-01-01-preview.

use std::time::Duration;

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Account, Call, Fault, GARBAGE, Group, Reply, merge};

const COMPUTE: &str = "/subscriptions/sub/resourceGroups/rg/providers/Microsoft.Compute";

pub fn handle(account: &mut Account, call: &Call) -> Reply {
    if call.path.ends_with("/token") {
        let (token, expires) = account.issue_token();
        let (on, after) = (expires.as_second().to_string(), account.token_life.as_secs());
        let reply = json!({"access_token": token, "token_type": "Bearer", "resource": "", "expires_on": on, "expires_in": after, "ext_expires_in": after});
        return Json(reply).into_response();
    }
    let parts: Vec<_> = call.path.trim_start_matches(COMPUTE).split('/').skip(1).collect();
    let action = match parts[..] {
        ["virtualMachineScaleSets"] => "ListScaleSets",
        ["virtualMachineScaleSets", ..] if call.method != Method::GET => "Write",
        ["virtualMachineScaleSets", _, "virtualMachines"] | ["virtualMachines"] => "ListMachines",
        ["virtualMachineScaleSets", _, "instanceView"] => "InstanceView",
        [.., "management", "values"] => "ActivityLog",
        [.., "Microsoft.Compute", "skus"] => "ResourceSkus",
        [.., "spot", "generate"] => "PlacementScores",
        ["api", "retail", "prices"] => "RetailPrices",
        _ => return refuse(StatusCode::NOT_FOUND, "NotFound"),
    };
    let retry_header = if action == "RetailPrices" {
        "x-ms-ratelimit-retailprices-retry-after"
    } else {
        "retry-after"
    };
    let reply = match (account.admit(action, true), action) {
        (Some(Fault::Throttle), _) => {
            return (
                [(retry_header, "12")],
                refuse(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"),
            )
                .into_response();
        }
        (Some(Fault::Deny), _) => return refuse(StatusCode::FORBIDDEN, "AuthorizationFailed"),
        (Some(Fault::Garble | Fault::Hang), _) => return GARBAGE.into_response(),
        (_, "RetailPrices") => paged(account, call, prices(account, call), "Items", "NextPageLink"),
        _ if !Account::accepts(call.header("authorization")) => {
            return refuse(StatusCode::UNAUTHORIZED, "ExpiredAuthenticationToken");
        }
        (_, "ListScaleSets") => paged(
            account,
            call,
            account.groups.iter().map(scale_set).collect(),
            "value",
            "nextLink",
        ),
        (_, "ListMachines") => {
            let by_filter = || {
                call.query
                    .get("$filter")
                    .unwrap()
                    .trim_end_matches('\'')
                    .rsplit('/')
                    .next()
                    .unwrap()
            };
            let group =
                account.group(parts.get(1).copied().unwrap_or_else(by_filter)).unwrap().clone();
            if group.deleting {
                return refuse(StatusCode::NOT_FOUND, "NotFound");
            }
            let flexible = group.extra["properties"]["orchestrationMode"] == "Flexible";
            if flexible != (parts.len() == 1) || call.query.get("$expand") != Some("instanceView") {
                return refuse(StatusCode::BAD_REQUEST, "InvalidParameter");
            }
            paged(account, call, machines(&group), "value", "nextLink")
        }
        (_, "InstanceView") => {
            json!({"statuses": Vec::from_iter(failed_status(account.group(parts[1]).unwrap()))})
        }
        (_, "ActivityLog") => paged(
            account,
            call,
            account.groups.iter().flat_map(events).collect(),
            "value",
            "nextLink",
        ),
        (_, "ResourceSkus") => paged(account, call, skus(call), "value", "nextLink"),
        (_, "PlacementScores") => scores(account, call),
        _ => return refuse(StatusCode::FORBIDDEN, "AuthorizationFailed"),
    };
    Json(reply).into_response()
}

fn refuse(status: StatusCode, code: &str) -> Reply {
    (status, Json(json!({"error": {"code": code, "message": code}}))).into_response()
}

fn paged(account: &Account, call: &Call, items: Vec<Value>, list: &str, link: &str) -> Value {
    let (page, next) = account.page(items, call.query.get("skip"), 1000);
    let next = next.map(|next| {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(call.query.0.iter().filter(|(key, _)| *key != "skip"))
            .append_pair("skip", &next.to_string());
        format!("http://{}{}?{}", call.header("host"), call.path, query.finish())
    });
    json!({list: page, link: next})
}

fn zone_number(zone: &str) -> String {
    (zone.bytes().last().unwrap() - b'a' + 1).to_string()
}

/// Its provider id and its zone.
pub fn node(group: &Group, nth: usize) -> (String, String) {
    let id =
        format!("azure://{COMPUTE}/virtualMachineScaleSets/{}/virtualMachines/{nth}", group.name);
    (id, format!("eastus-{}", zone_number(&group.zones[0])))
}

fn scale_set(group: &Group) -> Value {
    let template = group.template();
    let os = if template.image == "ami-windows" { "Windows" } else { "Linux" };
    let subnet = json!({"id": "/subscriptions/sub/providers/Microsoft.Network/virtualNetworks/net/subnets/nodes"});
    let interface = json!({"name": "nic", "properties": {"ipConfigurations": [{"name": "ip", "properties": {"subnet": subnet}}]}});
    let state = match failed_status(group) {
        Some(_) => "Failed",
        None if group.instances.len() < group.desired as usize => "Updating",
        None => "Succeeded",
    };
    let mut set = json!({
        "id": format!("{COMPUTE}/virtualMachineScaleSets/{}", group.name),
        "name": group.name,
        "location": "eastus",
        "tags": {"max": group.max.to_string()},
        "zones": group.zones.iter().map(|zone| zone_number(zone)).collect::<Vec<_>>(),
        "sku": {"name": template.instance_type, "tier": "Standard", "capacity": group.desired},
        "properties": {
            "provisioningState": state,
            "orchestrationMode": "Uniform",
            "virtualMachineProfile": {
                "priority": if template.spot { "Spot" } else { "Regular" },
                "evictionPolicy": template.spot.then_some("Delete"),
                "billingProfile": {"maxPrice": template.cap.unwrap_or(-1.0)},
                "storageProfile": {"osDisk": {"createOption": "FromImage", "osType": os}},
                "networkProfile": {"networkInterfaceConfigurations": [interface]},
            },
        },
    });
    merge(&mut set, &group.extra);
    set
}

/// Azure doesn't retry, so a short group shows its first failure.
fn failed_status(group: &Group) -> Option<Value> {
    let (activity, code, text) =
        group.failures().next().filter(|_| group.instances.len() < group.desired as usize)?;
    Some(
        json!({"code": format!("ProvisioningState/failed/{code}"), "level": "Error", "message": text, "time": activity.start}),
    )
}

fn machines(group: &Group) -> Vec<Value> {
    let running = json!([{"code": "ProvisioningState/succeeded"}, {"code": "PowerState/running"}]);
    let missing =
        json!([failed_status(group).unwrap_or(json!({"code": "ProvisioningState/creating"}))]);
    let count = if group.fails_whole { group.instances.len() } else { group.desired as usize };
    let machine = |number: usize| {
        let mut machine = json!({
            "id": format!("{COMPUTE}/virtualMachineScaleSets/{}/virtualMachines/{number}", group.name),
            "location": "eastus",
            "zones": [zone_number(&group.zones[0])],
            "properties": {"instanceView": {"statuses": if number < group.instances.len() { &running } else { &missing }}},
        });
        if let Some(extra) = group.extra_by_machine.get(number) {
            merge(&mut machine, extra);
        }
        machine
    };
    (0..count).map(machine).collect()
}

/// Only sizes whose names mislead, and what is not a machine.
fn skus(call: &Call) -> Vec<Value> {
    assert_eq!(call.query.get("$filter"), Some("location eq 'eastus'"));
    let sizes = [("Standard_DS12_v2", "4", "4", "28"), ("Standard_E8-2s_v5", "8", "2", "64")];
    let sizes = sizes.map(|(name, built, available, memory)| {
        let capabilities = [("vCPUs", built), ("MemoryGB", memory), ("vCPUsAvailable", available)]
            .map(|(name, value)| json!({"name": name, "value": value}));
        json!({"resourceType": "virtualMachines", "name": name, "capabilities": capabilities})
    });
    sizes.into_iter().chain([json!({"resourceType": "disks", "name": "Premium_LRS"})]).collect()
}

/// The log runs late, so it has only failures that are half a minute old.
fn events(group: &Group) -> impl Iterator<Item = Value> {
    let logged = group
        .failures()
        .filter(|(activity, ..)| activity.start + Duration::from_secs(30) < Timestamp::now());
    logged.map(|(activity, code, text)| {
        let error = json!({"code": "ResourceOperationFailure", "message": "It failed.", "details": [{"code": code, "message": text}]});
        json!({
            "eventTimestamp": activity.start,
            "operationName": {"value": "Microsoft.Compute/virtualMachineScaleSets/write"},
            "status": {"value": "Failed"},
            "resourceId": format!("{COMPUTE}/virtualMachineScaleSets/{}", group.name).to_uppercase(),
            "properties": {"statusMessage": json!({"status": "Failed", "error": error}).to_string()},
        })
    })
}

fn scores(account: &Account, call: &Call) -> Value {
    let question: Value = serde_json::from_str(&call.body).unwrap();
    let asked = account.groups.iter().filter(|group| {
        group.template().spot
            && question["desiredSizes"][0]["sku"] == group.template().instance_type
    });
    let scores = asked.flat_map(|group| {
        [
            (zone_number(&group.zones[0]), if group.scarce { "Low" } else { "High" }),
            ("9".into(), "High"),
        ]
    });
    json!({"placementScores": scores.map(|(zone, score)| json!({"availabilityZone": zone, "score": score})).collect::<Vec<_>>()})
}

/// Every real row comes between look-alikes, each newer or dearer than it.
fn prices(account: &Account, call: &Call) -> Vec<Value> {
    assert!(call.query.get("$filter").unwrap().contains("armRegionName eq 'eastus'"));
    let spot = account
        .spot_prices
        .iter()
        .map(|((size, _, product), price)| (size, " Spot", *product, price));
    let regular = account.on_demand_prices.iter().map(|((size, os), price)| (size, "", *os, price));
    let rows = spot.chain(regular).flat_map(|(size, suffix, os, price)| {
        let product = if os.starts_with("Windows") { "Virtual Machines Series Windows" } else { "Series Linux" };
        let name = format!("{size}{suffix}");
        let real = json!({"armSkuName": size, "skuName": name, "meterName": name, "productName": product, "retailPrice": price, "effectiveStartDate": "2020-01-01T00:00:00Z"});
        let unlike = |difference: Value| {
            let mut row = real.clone();
            merge(&mut row, &json!({"retailPrice": 7.0, "effectiveStartDate": "2021-01-01T00:00:00Z"}));
            merge(&mut row, &difference);
            row
        };
        [
            unlike(json!({"productName": "Series Cloud Services"})), unlike(json!({"productName": "Series Dedicated Host"})),
            unlike(json!({"meterName": format!("{size} Low Priority")})),
            real.clone(),
            unlike(json!({"effectiveEndDate": "2022-01-01T00:00:00Z"})),
            unlike(json!({"effectiveStartDate": "2019-01-01T00:00:00Z"})),
            unlike(json!({"effectiveStartDate": "2999-01-01T00:00:00Z"})),
        ]
    });
    rows.collect()
}
