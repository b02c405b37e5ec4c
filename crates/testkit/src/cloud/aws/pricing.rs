use serde_json::{Value, json};

use super::{Account, REGION};

/// Every real row has look-alikes at other prices, which only the right filters keep out.
pub fn get_products(account: &Account, body: &str) -> String {
    let query: Value = serde_json::from_str(body).unwrap();
    let look_alikes = [
        ("regionCode", "eu-west-1"),
        ("preInstalledSw", "SQL Web"),
        ("capacitystatus", "UnusedCapacityReservation"),
        ("tenancy", "Dedicated"),
        ("licenseModel", "Bring your own license"),
    ];
    let mut rows = Vec::new();
    for ((instance_type, os), price) in &account.on_demand_prices {
        let real = json!({
            "instanceType": instance_type,
            "operatingSystem": os,
            "regionCode": REGION,
            "preInstalledSw": "NA",
            "capacitystatus": "Used",
            "tenancy": "Shared",
            "licenseModel": "No License required",
            "marketoption": "OnDemand",
            "productFamily": "Compute Instance",
        });
        rows.push((real.clone(), *price));
        rows.extend(look_alikes.map(|(key, value)| {
            let mut other = real.clone();
            other[key] = value.into();
            (other, 7.0)
        }));
    }
    let filters = query["Filters"].as_array().unwrap();
    rows.retain(|(attributes, _)| {
        filters
            .iter()
            .all(|filter| attributes[filter["Field"].as_str().unwrap()] == filter["Value"])
    });
    let (page, next) = account.page(rows, query["NextToken"].as_str(), 100);
    let products = page.into_iter().map(|(attributes, price)| {
        let dimensions = json!({"SKU.TERM.RATE": {"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}}});
        let terms = json!({"OnDemand": {"SKU.TERM": {"priceDimensions": dimensions}}});
        json!({"product": {"attributes": attributes}, "terms": terms}).to_string()
    });
    json!({"PriceList": products.collect::<Vec<_>>(), "NextToken": next.map(|next| next.to_string())}).to_string()
}
