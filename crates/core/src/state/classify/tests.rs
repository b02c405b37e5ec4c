//! These messages were written for the tests, and are model-labelled: none is a recorded one.

use super::*;
use crate::model::{CapacityType, FailureClass as Class};

fn assert_reads(classify: fn(Option<&str>, &str) -> Diagnosis, cases: &[(&str, Class, ScopeKind)]) {
    for &(message, class, reach) in cases {
        let diagnosis = classify(None, message);
        assert_eq!((diagnosis.class, diagnosis.reach), (class, reach), "{message}");
    }
}

#[test]
fn unseen_azure_wording_gets_its_class_and_reach() {
    assert_reads(
        azure,
        &[
            ("There is insufficient capacity for this size.", Class::Capacity, ScopeKind::Pool),
            (
                "These sizes failed for Capacity Restrictions: Standard_B1s",
                Class::Capacity,
                ScopeKind::Pool,
            ),
            ("The max price of 0.1 is below the current price.", Class::Price, ScopeKind::Group),
            (
                "This exceeds the approved Total Regional Cores quota.",
                Class::Quota,
                ScopeKind::Market,
            ),
            ("standardNCFamily has no quota left.", Class::Quota, ScopeKind::Quota),
            ("You cannot create more than 10 disks.", Class::Quota, ScopeKind::Group),
            ("The pool exceeds the addresses available.", Class::Network, ScopeKind::Subnet),
            ("PublicIPCountLimitReached", Class::Quota, ScopeKind::Group),
            ("Subnet nodes has not enough free addresses.", Class::Network, ScopeKind::Subnet),
            ("VMExtensionError: apt said 'too many requests'", Class::Config, ScopeKind::Group),
            ("RequestDisallowedByPolicy", Class::Config, ScopeKind::Group),
            ("InternalExecutionError", Class::Transient, ScopeKind::Group),
            ("Something nobody has seen before", Class::Unknown, ScopeKind::Group),
        ],
    );
}

#[test]
fn an_azure_quota_names_its_market() {
    let markets = ["LowPriorityCores quota", "Total Regional Cores quota"]
        .map(|text| azure(None, text).market);
    assert_eq!(markets, [Some(CapacityType::Spot), Some(CapacityType::OnDemand)]);
}

#[test]
fn unseen_gcp_wording_gets_its_class_and_reach() {
    assert_reads(
        gcp,
        &[
            ("INSUFFICIENT_CAPACITY", Class::Capacity, ScopeKind::Pool),
            ("The reservation has no capacity left.", Class::Capacity, ScopeKind::Group),
            ("Quota 'CPUS_ALL_REGIONS' exceeded.", Class::Quota, ScopeKind::Market),
            ("Quota 'C3_CPUS' exceeded.", Class::Quota, ScopeKind::Quota),
            ("Quota 'SSD_TOTAL_GB' exceeded.", Class::Quota, ScopeKind::Group),
            ("The range has insufficient free IP addresses.", Class::Network, ScopeKind::Subnet),
            ("The image 'stockout' was not found.", Class::Config, ScopeKind::Group),
            ("Invalid value for field 'disks'.", Class::Config, ScopeKind::Group),
            ("INTERNAL_ERROR", Class::Transient, ScopeKind::Group),
            ("Something nobody has seen before", Class::Unknown, ScopeKind::Group),
        ],
    );
}

#[test]
fn unseen_aws_wording_gets_its_class_and_reach() {
    assert_reads(
        aws,
        &[
            ("Insufficient capacity.", Class::Capacity, ScopeKind::Pool),
            ("InsufficientHostCapacity - try a different size", Class::Capacity, ScopeKind::Pool),
            ("capacity-not-available", Class::Capacity, ScopeKind::Pool),
            (
                "ReservationCapacityExceeded - all of cr-1 is in use",
                Class::Capacity,
                ScopeKind::Group,
            ),
            ("Your maximum price is below the current Spot price.", Class::Price, ScopeKind::Group),
            ("MaxSpotInstanceCountExceeded", Class::Quota, ScopeKind::Quota),
            (
                "InstanceLimitExceeded - your quota allows for 0 more",
                Class::Quota,
                ScopeKind::Quota,
            ),
            ("Client.VolumeLimitExceeded: Volume limit exceeded", Class::Quota, ScopeKind::Group),
            ("The subnet has insufficient free IP addresses", Class::Network, ScopeKind::Subnet),
            ("RequestLimitExceeded - Request limit exceeded.", Class::Transient, ScopeKind::Group),
            ("Server.InternalError: Internal error on launch", Class::Transient, ScopeKind::Group),
            ("The key pair no-spot-capacity does not exist", Class::Config, ScopeKind::Group),
            ("You are not authorized to perform this operation.", Class::Config, ScopeKind::Group),
            (
                "Type c9.large is not offered in that Availability Zone",
                Class::Config,
                ScopeKind::Pool,
            ),
            ("Something nobody has seen before", Class::Unknown, ScopeKind::Group),
            ("", Class::Unknown, ScopeKind::Group),
        ],
    );
}

#[test]
fn the_failed_zone_is_told_from_the_suggested_ones() {
    let said = aws(
        None,
        "Could not launch On-Demand Instances. Not enough g6e.12xlarge capacity in the zone \
             (eu-west-1c). Choose eu-west-1a, eu-west-1b.",
    );
    assert_eq!(said.market, Some(CapacityType::OnDemand));
    assert_eq!(said.instance_type, Some("g6e.12xlarge".into()));
    assert_eq!(said.zone, Some("eu-west-1c".into()));
}

#[test]
fn the_code_alone_is_enough() {
    assert_eq!(aws(Some("SpotMaxPriceTooLow"), "").class, Class::Price);
}

#[test]
fn what_wraps_a_clouds_words_has_no_vote() {
    let names = "nodes-".repeat(150);
    let late = format!("invalid state of {names}: this exceeds the LowPriorityCores quota");
    let retried = "operation error EC2: RunInstances, exceeded maximum number of attempts, 3, \
                   api error InsufficientInstanceCapacity: none left";
    for classify in [aws, any] {
        assert_reads(classify, &[(retried, Class::Capacity, ScopeKind::Pool)]);
    }
    for classify in [azure, any] {
        assert_reads(
            classify,
            &[
                (&late, Class::Quota, ScopeKind::Market),
                ("Not allowed. See https://example.com/quotas", Class::Config, ScopeKind::Group),
                (
                    "/subscriptions/1/resourceGroups/quota-test: AllocationFailed",
                    Class::Capacity,
                    ScopeKind::Pool,
                ),
            ],
        );
    }
}

#[test]
fn a_sub_code_outvotes_its_general_code() {
    assert_reads(
        aws,
        &[
            ("AuthFailure.RoleCreationNotPermitted", Class::Config, ScopeKind::Group),
            ("AuthFailure: the credentials were not checked", Class::Transient, ScopeKind::Group),
            ("It ended in AuthFailure.", Class::Transient, ScopeKind::Group),
        ],
    );
}

#[test]
fn a_text_that_was_cut_short_is_never_a_mistake_in_the_config() {
    let whole = "OperationNotAllowed: the operation would exceed";
    assert_eq!(azure(None, whole).class, Class::Config);
    assert_eq!(azure(None, &format!("{whole}<truncated>")).class, Class::Unknown);
    assert_eq!(azure(None, &format!("{whole} a quota<truncated>")).class, Class::Quota);
}

#[test]
fn stockouts_are_known_from_other_clouds_and_from_the_autoscalers_own_code() {
    assert_reads(any, &[("No valid host was found.", Class::Capacity, ScopeKind::Pool)]);
    assert_reads(azure, &[("provisioning-state-failed", Class::Capacity, ScopeKind::Group)]);
}
