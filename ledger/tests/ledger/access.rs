//! Tokens, roles and the walls between tenants.

use trilease_ledger::*;

use crate::rig::{NOW, Rig, admin, code, id_of, store_key};

#[test]
fn keys_and_records_tell_another_tenant_or_principal_nothing() {
    let mut rig = Rig::new();
    rig.set_tenant("other", TenantSettings::default());
    let colleague = rig.token(DEFAULT_TENANT, "colleague", Role::Writer);
    let stranger = rig.token("other", "admin", Role::Writer);
    let id = id_of(&rig.append(Append::new("key", "s", 0, "secret")).unwrap().receipt);
    for token in [colleague, stranger] {
        assert_eq!(rig.ledger.read(&token, |reader| reader.resolve("append", "key")).1, Ok(None));
        let own = rig.append_all(token, vec![Append::new("key", "own", 0, "different")]).unwrap();
        assert!(!own[0].replayed);
    }
    assert_eq!(code(rig.ledger.read(&stranger, |reader| reader.record(id)).1), Code::NotFound);
    assert_eq!(
        code(rig.ledger.read(&stranger, |reader| reader.inclusion(id, None)).1),
        Code::NotFound
    );
    let peek = |tenant| rig.ledger.read(&stranger, |reader| reader.stream(Some(tenant), "s")).1;
    assert_eq!(code(peek(DEFAULT_TENANT)), Code::Forbidden);
    assert_eq!(peek(DEFAULT_TENANT), peek("absent"));
    assert_eq!(rig.ledger.read(&stranger, |reader| Ok(reader.tenants().len())).1, Ok(1));
}

#[test]
fn a_role_allows_no_more_than_it_says() {
    let mut rig = Rig::new();
    let reader = rig.token(DEFAULT_TENANT, "r", Role::Reader);
    let writer = rig.token(DEFAULT_TENANT, "w", Role::Writer);
    assert_eq!(code(rig.append_all(reader, vec![Append::new("k", "s", 0, "x")])), Code::Forbidden);
    let grant = |tenant: &str| Grant {
        tenant_id: tenant.into(),
        principal_id: "w".into(),
        role: Role::Administrator,
    };
    let issue =
        |tenant| Request::IssueToken { grant: grant(tenant), digest: TokenDigest::of("new") };
    for request in [
        issue(DEFAULT_TENANT),
        Request::RotateStoreKey,
        Request::RevokeToken { id: "any".into() },
        Request::SetTenant { tenant: "new".into(), settings: TenantSettings::default() },
    ] {
        assert_eq!(code(rig.ask(writer, request)), Code::Forbidden);
    }
    assert_eq!(code(rig.ledger.read(&writer, |reader| Ok(reader.tokens()?)).1), Code::Forbidden);
    assert_eq!(code(rig.ask(admin(), issue(AUDIT_TENANT))), Code::Forbidden);
}

#[test]
fn a_revoked_token_stops_working_but_the_last_administrator_stays() {
    let mut rig = Rig::new();
    let first = rig.read(|reader| Ok(reader.tokens()?)).unwrap().remove(0).token_id;
    assert_eq!(code(rig.ask(admin(), Request::RevokeToken { id: first.clone() })), Code::Forbidden);
    let second = rig.token(DEFAULT_TENANT, "second", Role::Administrator);
    rig.ask(second, Request::RevokeToken { id: first }).unwrap();
    rig.ledger.flush().unwrap();

    let mut rig = Rig::on(rig.disk.after_crash());
    assert_eq!(code(rig.append(Append::new("k", "s", 0, "x"))), Code::Unauthenticated);
    assert_eq!(code(rig.read(|reader| Ok(reader.info()))), Code::Unauthenticated);
    let query = Query { tenant: Some(AUDIT_TENANT.into()), ..Query::default() };
    let trail = rig.ledger.read(&second, |reader| reader.records(&query, NOW)).1.unwrap().items;
    let last: AuditContent = serde_json::from_slice(&trail[1].content.0).unwrap();
    assert_eq!((&*last.change, &*last.by), ("revoke-token", "default/second"));
}

#[test]
fn the_first_key_verifies_a_tenant_that_is_younger_than_a_rotation() {
    let mut rig = Rig::new();
    rig.rotate();
    rig.set_tenant("late", TenantSettings::default());
    let writer = rig.token("late", "w", Role::Writer);
    rig.append_all(writer, vec![Append::new("k", "s", 0, "x")]).unwrap();
    rig.ask(writer, Request::Checkpoint(ShardName::default())).unwrap();
    let export = rig.export(&ShardName { tenant: Some("late".into()), shard: 0 });
    assert_eq!(verify(export.as_bytes(), store_key(1), None).unwrap().chain.chain_epoch, Count(2));
}
