//! Azure has codes, but one of them, `OperationNotAllowed`, covers quotas, throttling and more.

use std::sync::LazyLock;

use super::{Rule, Rules, normalise};
use crate::model::{Diagnosis, FailureClass as Class, Market, Reach};

const TABLE: &[Rule] = &[
    (Class::None, Reach::Group, "operation_preempted | been_preempted_by | change_(is_)?not_allowed | cancell?ed"),
    // Early, because these quote a script's output or a user's names, which can hold anything.
    (Class::Config, Reach::Group, "vm_extension | processing_extension | not_found | does_not_exist"),
    (Class::Price, Reach::Group, "price_greater_than | max_price .* (lower|less|below)"),
    (Class::Transient, Reach::Group, "too_many_requests | throttl"),
    (Class::Network, Reach::Subnet, "subnet_is_full | insufficient_subnet | (subnet|prefix) .* (enough|no_available) .* address"),
    (Class::Quota, Reach::Market, "low_priority_(cores|vcpus) | total_regional | spot_(cores|vcpus) | limits?_of_core"),
    (Class::Quota, Reach::Quota, "family .* quota | quota .* family"),
    (Class::Quota, Reach::Group, "quota | limit_reached"),
    (
        Class::Capacity,
        Reach::Pool,
        "allocation_failed | overconstrained | sku_not_available | (sufficient|enough)_capacity | capacity_restriction
         | currently_(not_|un)available_in | cannot_be_allocated",
    ),
    (
        Class::Transient,
        Reach::Group,
        "internal_.*error | unknown_network | try_again_later | retryable | service_unavailable | server_timeout | temporar",
    ),
    (
        Class::Config,
        Reach::Group,
        "invalid | not_(enabled|supported|allowed|authorized|registered|permitted) | unsupported | disallowed
         | authorization | exceed | maximum | policy | bad_request | os_provisioning | missing | marketplace | key_vault",
    ),
];

static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::new(TABLE));

pub fn azure(code: Option<&str>, message: &str) -> Diagnosis {
    let text = normalise(code, message);
    let mut diagnosis = RULES.diagnose(&text);
    // Spot has one quota for the region; regular machines have a regional one and one per family.
    diagnosis.market = match diagnosis.reach {
        Reach::Market if text.contains("priority") || text.contains("spot") => Some(Market::Spot),
        Reach::Market | Reach::Quota => Some(Market::OnDemand),
        _ => None,
    };
    diagnosis
}
