use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use trilease_wire::Slot;

use crate::harness::{Cluster, Ports, Process, fails, succeeds, trilease, wait_until};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/ledger/tests/ledger/fixtures");

/// `trilease ledger WORDS`, run in `directory` with no setting from the environment.
fn ledger(directory: &Path, words: &str) -> Command {
    let mut command = trilease(["ledger"]);
    command.args(words.split(' ')).current_dir(directory);
    command.env_remove("TRILEASE_TOKEN").env_remove("TRILEASE_LEDGER_URL");
    command
}

#[test]
fn the_commands_work_against_dev_with_no_set_up() {
    let (home, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
    let home = home.path();
    fails(&mut ledger(home, "show"), "run `trilease dev` here");
    let mut dev = trilease(["dev", "--port", &ports.first.to_string()]);
    let dev = Process::spawn(dev.current_dir(home), &home.join("dev.log"));
    wait_until("dev to be hot", || dev.output().contains("are hot"));
    let run = |words: &str| succeeds(&mut ledger(home, words));
    let json = |words: &str| serde_json::from_str::<Value>(&run(words)).unwrap();

    let first = json("append orders coffee --key k1");
    fs::write(home.join("saved.json"), run("checkpoint")).unwrap();
    fs::write(home.join("bytes"), b"\xff\x1b[2J\r\n").unwrap();
    let second = json("append orders --file bytes");
    assert_eq!(json("append orders coffee --key k1")["receipt"], first["receipt"]);
    fails(&mut ledger(home, "append orders tea --key k1"), "TRL-EQUIVOCATION");
    fails(&mut ledger(home, "append orders tea --expect 1"), "is at sequence 2");

    let id = second["receipt"]["recordId"].as_str().unwrap();
    let content = ledger(home, &format!("show {id} --content")).output().unwrap().stdout;
    assert_eq!(content, fs::read(home.join("bytes")).unwrap());
    let listing = run("show --stream orders");
    assert!(
        listing.lines().count() == 2 && listing.contains("coffee") && !listing.contains('\x1b')
    );
    assert_eq!(json("show --newest --limit 1 --json")["receipt"], second["receipt"]);
    assert_eq!(json(&format!("prove {id}"))["checkpoint"]["checkpoint"]["leafCount"], "2");
    assert_eq!(json("prove --since saved.json")["to"]["checkpoint"]["leafCount"], "2");

    assert_eq!(json("rotate-key")["keyEpoch"], "2");
    run("append orders cake");
    run("export all.jsonl");
    assert_eq!(run("export"), fs::read_to_string(home.join("all.jsonl")).unwrap());
    let verdict =
        run(&format!("verify all.jsonl --key {} --checkpoint saved.json", run("key").trim()));
    assert!(
        verdict.contains("epoch 2: 3 records") && verdict.ends_with("last sequence 1\n"),
        "{verdict}"
    );

    let erasure = json(&format!("erase {id} --reason asked"));
    assert_eq!(erasure["receipt"]["erasure"]["recordId"], id);
    fails(&mut ledger(home, &format!("show {id} --content")), "was erased");
    assert!(run("show").contains("erased: asked"));
    run("export all.jsonl");
    let verdict =
        run(&format!("verify all.jsonl --key {} --checkpoint saved.json", run("key").trim()));
    assert!(verdict.contains("(1 erased)"), "{verdict}");

    let rebuilt = run("projection rebuild");
    assert!(rebuilt.contains("2 is ACTIVE") && rebuilt.contains("is the same as"), "{rebuilt}");
    assert_eq!(json("projection show")["generation"], "2");
    fails(&mut ledger(home, "projection rebuild other"), "TRL-NOT-FOUND");

    run("tenant set a/b --shards 2");
    let issued = json("token issue ann --tenant a/b --role reader");
    let as_ann = |words: &str| {
        let mut command =
            ledger(home, &format!("{words} --url http://127.0.0.1:{}", ports.first + 11));
        command.env("TRILEASE_TOKEN", issued["token"].as_str().unwrap());
        command
    };
    assert!(succeeds(&mut as_ann("custody --shard 1")).contains("/silo1"));
    fails(&mut as_ann("append orders tea"), "TRL-FORBIDDEN");
    run(&format!("token revoke {}", issued["tokenId"].as_str().unwrap()));
    fails(&mut as_ann("show"), "TRL-UNAUTHENTICATED");
    fails(
        &mut ledger(home, &format!("show --url http://127.0.0.1:{}", ports.first + 11)),
        "needs a token",
    );
}

#[test]
fn history_says_who_changed_an_audited_key_however_it_changed() {
    let cluster = Cluster::start();
    let (writer, home) = (Slot::ALL[1], cluster.dir(Slot::ALL[2]));
    let policy = |args: &[&str]| {
        succeeds(&mut cluster.command(writer, &[&["policy", "set"], args].concat()))
    };
    let mut connection = cluster.connect(writer);
    let mut redis = |words: &str| {
        let mut words = words.split(' ');
        redis::cmd(words.next().unwrap()).arg(Vec::from_iter(words)).exec(&mut connection).unwrap();
    };
    let history = |key: &str| {
        let lines = succeeds(&mut ledger(&home, &format!("history {key} --dir .")));
        let change =
            |line: &str| line.split_whitespace().skip(1).take(3).collect::<Vec<_>>().join(" ");
        lines.lines().map(change).collect::<Vec<_>>()
    };

    redis("SET price:old 1");
    policy(&["--audit", "price:"]);
    for words in
        ["SET price:tea 3", "SET other 1", "DEL price:tea", "DEL price:tea", "SET price:tea 4 PX 1"]
    {
        redis(words);
    }
    wait_until("the expiry", || history("price:tea").len() == 4);
    assert_eq!(
        history("price:tea"),
        ["write by default", "delete by default", "write by default", "expire by trilease"]
    );
    assert_eq!(history("other"), [""; 0]);

    ["SELECT 3", "HSET price:old a 1", "SELECT 0", "FLUSHDB"].into_iter().for_each(&mut redis);
    assert_eq!(history("price:old"), ["flush by default"]);
    assert_eq!(history("price:old --db 3"), ["write by default"]);
    assert_eq!(history("price:tea").len(), 4, "it was gone before the flush");

    policy(&["--memory-limit", "1", "--eviction", "lru"]);
    wait_until("the eviction", || history("price:old --db 3").len() == 2);
    assert_eq!(history("price:old --db 3")[1], "evict by trilease");
    let policies = succeeds(&mut ledger(&home, "show --dir . --tenant audit --stream policy"));
    assert_eq!(policies.matches("set-policy").count(), 2, "{policies}");
}

#[test]
fn verify_needs_only_the_file_and_the_key_and_exits_with_1_at_a_fault() {
    let home = tempfile::tempdir().unwrap();
    let export = fs::read_to_string(format!("{FIXTURES}/ledger-export.jsonl")).unwrap();
    let key = "917CC3F700754B6985C05862E1FA3CE3554B8E50887963D960FA754E745369BD";
    let verify = |bytes: &[u8]| {
        fs::write(home.path().join("export"), bytes).unwrap();
        let output = ledger(home.path(), &format!("verify export --key {key}")).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let windows = format!("\u{feff}{}", export.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cut: String = export.split_inclusive('\n').take(6).collect();
    for (bytes, code, words) in [
        (export.as_bytes(), 0, "last sequence 7\n"),
        (windows.as_bytes(), 0, "last sequence 7\n"),
        (&utf16, 0, "last sequence 7\n"),
        (export.replace("FspfcKk=", "FspfcKg=").as_bytes(), 1, "line 6: the content does not give"),
        (cut.as_bytes(), 1, "does not end with a checkpoint"),
        (b"", 1, "the export is empty"),
        (b"\xff\x00", 1, "line 1"),
    ] {
        let (found, said) = verify(bytes);
        assert!(found == Some(code) && said.contains(words), "{found:?}: {said}");
    }
}
