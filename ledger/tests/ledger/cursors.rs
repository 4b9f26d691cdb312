//! Paged queries and their cursors (O7).

use base64::Engine;
use trilease_ledger::limits::CURSOR_LIFE_MS;
use trilease_ledger::*;

use crate::rig::{NOW, Rig, admin, code, three_epochs};

/// Epoch and commit sequence of everything listed, with an append between each two pages.
fn list(rig: &mut Rig, mut query: Query) -> Vec<(u64, u64)> {
    let mut seen = Vec::new();
    loop {
        let page = rig.read(|reader| reader.records(&query, NOW)).unwrap();
        assert!(!page.items.is_empty() && Some(page.items.len()) <= query.limit);
        seen.extend(
            page.items.iter().map(|e| (e.receipt.chain_epoch.0, e.receipt.commit_sequence.0)),
        );
        query.cursor = page.cursor;
        if query.cursor.is_none() {
            return seen;
        }
        rig.fill("orders", 1);
    }
}

#[test]
fn pages_list_what_was_there_at_the_first_page_once_and_in_order() {
    let shard = vec![(1, 1), (1, 2), (1, 3), (1, 4), (3, 1), (3, 2)];
    let orders = vec![(1, 1), (1, 2), (1, 3), (3, 1), (3, 2)];
    for (stream, mut expected) in [(None, shard), (Some("orders".to_owned()), orders)] {
        for order in [Order::Oldest, Order::Newest] {
            for limit in [1, 2, 4, 6] {
                let query =
                    Query { stream: stream.clone(), order, limit: Some(limit), ..Query::default() };
                assert_eq!(list(&mut three_epochs(), query), expected);
            }
            expected.reverse();
        }
    }
}

#[test]
fn empty_epochs_at_either_end_are_skipped() {
    for order in [Order::Oldest, Order::Newest] {
        let mut rig = Rig::new();
        rig.rotate();
        let query = Query { order, limit: Some(1), ..Query::default() };
        assert_eq!(rig.read(|reader| reader.records(&query, NOW)).unwrap().items, []);
        rig.fill("orders", 1);
        rig.rotate();
        assert_eq!(list(&mut rig, query), [(2, 1)]);
    }
}

fn second_page() -> (Rig, Query) {
    let rig = three_epochs();
    let mut query = Query { stream: Some("orders".into()), limit: Some(1), ..Query::default() };
    query.cursor = rig.read(|reader| reader.records(&query, NOW)).unwrap().cursor;
    (rig, query)
}

#[test]
fn a_cursor_is_valid_on_another_copy_and_shows_nothing() {
    let (_, query) = second_page();
    let page = three_epochs().read(|reader| reader.records(&query, NOW)).unwrap();
    assert_eq!(page.items[0].receipt.stream_sequence, Count(2));
    let bytes = base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(query.cursor.unwrap()).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    assert!(["default", "admin", "Cursor"].iter().all(|word| !text.contains(word)));
}

#[test]
fn a_cursor_is_refused_when_the_request_differs() {
    let (mut rig, query) = second_page();
    let other_principal = rig.token(DEFAULT_TENANT, "other", Role::Administrator);
    let other_audience = rig.token(DEFAULT_TENANT, "admin", Role::Reader);
    let cursor = query.cursor.clone().unwrap();
    let flipped = format!("{}{}", if cursor.starts_with('A') { 'B' } else { 'A' }, &cursor[1..]);
    let end = Time(NOW.0 + CURSOR_LIFE_MS);
    rig.read(|reader| reader.records(&query, end)).unwrap();
    for (token, query, now) in [
        (other_principal, query.clone(), NOW),
        (other_audience, query.clone(), NOW),
        (admin(), query.clone(), Time(end.0 + 1)),
        (admin(), Query { purpose: Some("other".into()), ..query.clone() }, NOW),
        (admin(), Query { stream: None, ..query.clone() }, NOW),
        (admin(), Query { order: Order::Newest, ..query.clone() }, NOW),
        (admin(), Query { tenant: Some(AUDIT_TENANT.into()), ..query.clone() }, NOW),
        (admin(), Query { cursor: Some(flipped), ..query.clone() }, NOW),
        (admin(), Query { cursor: Some("é".into()), ..query.clone() }, NOW),
    ] {
        assert_eq!(
            code(rig.ledger.read(&token, |reader| reader.records(&query, now)).1),
            Code::Cursor
        );
    }
    assert_eq!(code(rig.read(|reader| reader.events(&query, NOW))), Code::Cursor);
}

#[test]
fn a_cursor_is_refused_once_registry_policy_shard_map_or_key_has_changed() {
    let set = |settings| Request::SetTenant { tenant: DEFAULT_TENANT.into(), settings };
    for change in [
        set(TenantSettings { content_types: vec!["a/b".into()], ..Default::default() }),
        set(TenantSettings { require_proof: true, ..Default::default() }),
        set(TenantSettings { shards: 2, ..Default::default() }),
        Request::RotateStoreKey,
    ] {
        let (mut rig, query) = second_page();
        rig.ask(admin(), change).unwrap();
        assert_eq!(code(rig.read(|reader| reader.records(&query, NOW))), Code::Cursor);
    }
}
