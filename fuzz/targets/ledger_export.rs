//! The verifier ends without a panic on any file, and accepts none under a key that did not sign it.
#![no_main]

use libfuzzer_sys::fuzz_target;
use trilease_ledger::verify;

const EXPORT: &[u8] = include_bytes!("../../ledger/tests/ledger/fixtures/ledger-export.jsonl");
const SIGNER: &str = "917cc3f700754b6985c05862e1fa3ce3554b8e50887963d960fa754e745369bd";
/// Ed25519's base point, which is a valid key.
const STRANGER: &str = "5866666666666666666666666666666666666666666666666666666666666666";

fuzz_target!(init: trilease_fuzz::sow("ledger_export", [EXPORT]), |export: &[u8]| {
    if verify(export, SIGNER.parse().unwrap(), None).is_ok() {
        assert!(verify(export, STRANGER.parse().unwrap(), None).is_err());
    }
});
