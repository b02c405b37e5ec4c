//! GCP, in the shapes of Compute Engine v1 and Cloud Billing v1 as Google's Rust SDK models them.

use std::net::SocketAddr;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{Account, Call, Fault, GARBAGE, Group, Reply, merge};

const PROJECT: &str = "https://www.googleapis.com/compute/v1/projects/project";

pub fn credentials(address: SocketAddr) -> String {
    let token_uri = format!("http://{address}/token");
    json!({"type": "authorized_user", "client_id": "dummy", "client_secret": "dummy", "refresh_token": "dummy", "token_uri": token_uri}).to_string()
}

fn zone(group: &Group) -> String {
    format!("us-east1-{}", group.zones[0].chars().last().unwrap())
}

pub fn id(group: &Group) -> String {
    format!("{PROJECT}/zones/{}/instanceGroups/{}", zone(group), group.name)
}

/// Its provider id and its zone.
pub(super) fn node(group: &Group, nth: usize) -> (String, String) {
    (format!("gce://project/{}/{}-{nth}", zone(group), group.name), zone(group))
}

pub(super) fn handle(account: &mut Account, call: &Call) -> Reply {
    if call.path == "/token" {
        let (token, _) = account.issue_token();
        return Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": account.token_life.as_secs()})).into_response();
    }
    let parts: Vec<_> =
        call.path.trim_start_matches("/compute/v1/projects/project").split('/').skip(1).collect();
    let action = match parts[..] {
        [.., "instanceGroupManagers"] => "list",
        [.., "instanceTemplates", _] => "template",
        [.., "machineTypes", _] => "machineType",
        [.., last] => last,
        [] => "",
    };
    match account.admit(action, true) {
        _ if !Account::accepts(call.header("authorization")) => {
            return refuse(401, "authError", "Invalid Credentials");
        }
        Some(Fault::Deny) => return refuse(403, "forbidden", "Required permission is missing"),
        Some(Fault::Throttle) => return refuse(403, "rateLimitExceeded", "Rate Limit Exceeded"),
        Some(Fault::Garble | Fault::Hang) => return GARBAGE.into_response(),
        _ => {}
    }
    let most = call.query.get("pageSize").map_or(5000, |most| most.parse().unwrap());
    let paged = |key: &str, items: &mut dyn Iterator<Item = Value>| {
        let (page, next) = account.page(items, call.query.get("pageToken"), most);
        json!({key: page, "nextPageToken": next.map(|next| next.to_string())})
    };
    let named = |name: &str| account.groups.iter().find(|group| group.name == name).unwrap();
    let is_down = |zone: &str| account.unreachable_zone == Some(zone);
    let reply = match parts[..] {
        ["zones", zone, ..] if is_down(zone) => return refuse(503, "backendError", "Try again"),
        ["aggregated", _] => {
            let reached = account.groups.iter().filter(|group| !is_down(&zone(group)));
            let mut page = paged("items", &mut reached.map(manager));
            page["unreachables"] =
                account.unreachable_zone.iter().map(|zone| format!("zones/{zone}")).collect();
            page["items"] =
                json!({"zones/any": {"instanceGroupManagers": page["items"]}, "zones/empty": {}});
            page
        }
        ["zones", wanted, "instanceGroupManagers"] => paged(
            "items",
            &mut account.groups.iter().filter(|group| zone(group) == wanted).map(manager),
        ),
        [.., name, "listManagedInstances"] if named(name).deleting => {
            return refuse(404, "notFound", "The resource was not found");
        }
        [.., name, "listManagedInstances"] => {
            paged("managedInstances", &mut instances(named(name)))
        }
        [.., name, "listErrors"] => paged("items", &mut errors(named(name))),
        [scope, .., "instanceTemplates", name]
            if (scope == "regions") == named(name).extra["region"].is_string() =>
        {
            template(named(name))
        }
        [.., "machineTypes", name] => machine_type(name),
        [.., "skus"] => {
            let own = skus(account);
            let (page, next) = account.page(
                account.price_rows.iter().chain(&own),
                call.query.get("pageToken"),
                most,
            );
            json!({"skus": page, "nextPageToken": next.map(|next| next.to_string())})
        }
        [.., "advice", "capacity"] => advice(account, call),
        _ => return refuse(404, "notFound", "The resource was not found"),
    };
    Json(reply).into_response()
}

fn refuse(status: u16, reason: &str, message: &str) -> Reply {
    let error = json!({"error": {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}});
    (StatusCode::from_u16(status).unwrap(), Json(error)).into_response()
}

fn manager(group: &Group) -> Value {
    let scope = group.extra["region"]
        .as_str()
        .map_or("global".into(), |region| format!("regions/{region}"));
    json!({
        "name": group.name,
        "selfLink": id(group).replace("/instanceGroups/", "/instanceGroupManagers/"),
        "instanceTemplate": format!("{PROJECT}/{scope}/instanceTemplates/{}", group.name),
        "targetSize": group.desired,
        "status": {"isStable": group.instances.len() == group.desired as usize},
    })
}

fn instances(group: &Group) -> impl Iterator<Item = Value> {
    (0..group.desired as usize).map(|number| {
        let url = format!("{PROJECT}/zones/{}/instances/{}-{number}", zone(group), group.name);
        if number < group.instances.len() {
            json!({"instance": url, "instanceStatus": "RUNNING", "currentAction": "NONE"})
        } else {
            json!({"instance": url, "currentAction": "CREATING"})
        }
    })
}

fn errors(group: &Group) -> impl Iterator<Item = Value> {
    group.failures().map(|(activity, code, text)| {
        let action = if activity.description.starts_with("Launching") { "CREATING" } else { "DELETING" };
        let time = activity.start.display_with_offset(jiff::tz::offset(-8)).to_string();
        json!({"timestamp": time, "error": {"code": code, "message": text}, "instanceActionDetails": {"action": action}})
    })
}

fn template(group: &Group) -> Value {
    let model = if group.template().spot { "SPOT" } else { "STANDARD" };
    let mut template = json!({"properties": {
        "machineType": group.template().instance_type,
        "scheduling": {"provisioningModel": model},
        "networkInterfaces": [{"subnetwork": format!("{PROJECT}/regions/us-east1/subnetworks/nodes")}],
    }});
    merge(&mut template, &group.extra);
    template
}

/// Four GiB for each vCPU. The G2 series has a GPU built in.
fn machine_type(name: &str) -> Value {
    let cpus = name.rsplit('-').next().unwrap().parse().unwrap_or(2);
    let gpus = name
        .starts_with("g2-")
        .then(|| json!({"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}));
    json!({"name": name, "guestCpus": cpus, "memoryMb": cpus * 4096, "accelerators": Vec::from_iter(gpus)})
}

fn advice(account: &Account, call: &Call) -> Value {
    let question: Value = serde_json::from_str(&call.body).unwrap();
    let asked =
        &question["instanceFlexibilityPolicy"]["instanceSelections"]["group"]["machineTypes"][0];
    let scarce =
        account.groups.iter().any(|group| group.scarce && *asked == group.template().instance_type);
    json!({"recommendations": [{"scores": {"obtainability": if scarce { 0.1 } else { 0.9 }}}]})
}

pub fn sku(description: &str, region: &str, unit: &str, rate: f64) -> Value {
    let usage = if description.contains("Preemptible") { "Preemptible" } else { "OnDemand" };
    let price = json!({"currencyCode": "USD", "units": (rate as u64).to_string(), "nanos": (rate.fract() * 1e9).round() as u32});
    json!({
        "name": "services/6F81-5844-456A/skus/0000-0000-0000",
        "skuId": "0000-0000-0000",
        "description": description,
        "category": {"serviceDisplayName": "Compute Engine", "resourceFamily": "Compute", "resourceGroup": "CPU", "usageType": usage},
        "serviceRegions": [region],
        "serviceProviderName": "Google",
        "geoTaxonomy": {"type": "REGIONAL", "regions": [region]},
        "pricingInfo": [{
            "effectiveTime": "2026-01-01T00:00:00Z",
            "currencyConversionRate": 1,
            "pricingExpression": {
                "usageUnit": unit,
                "usageUnitDescription": "hour",
                "baseUnit": "s",
                "baseUnitDescription": "second",
                "baseUnitConversionFactor": 3600,
                "displayQuantity": 1,
                "tieredRates": [{"startUsageAmount": 0, "unitPrice": price}],
            },
        }],
    })
}

/// Rates that make a `standard-2` machine cost its group's price, each followed by look-alikes.
fn skus(account: &Account) -> Vec<Value> {
    let spot =
        account.spot_prices.iter().map(|((name, ..), price)| (name, "Spot Preemptible ", price));
    let on_demand = account.on_demand_prices.iter().map(|((name, _), price)| (name, "", price));
    let rows = spot.chain(on_demand).filter(|(_, _, price)| **price > 0.0).flat_map(
        |(name, prefix, price)| {
            let series = name.split('-').next().unwrap().to_uppercase();
            [
                sku(
                    &format!("{prefix}{series} Instance Core running in Americas"),
                    "us-east1",
                    "h",
                    price / 4.0,
                ),
                sku(
                    &format!("{prefix}{series} Instance Ram running in Americas"),
                    "us-east1",
                    "GiBy.h",
                    price / 16.0,
                ),
                sku(
                    &format!("{prefix}{series} Instance Core running in Paris"),
                    "europe-west9",
                    "h",
                    7.0,
                ),
                sku(
                    &format!("{prefix}{series} Sole Tenancy Instance Core running in Americas"),
                    "us-east1",
                    "h",
                    7.0,
                ),
            ]
        },
    );
    rows.collect()
}
