//! An HTTP client that holds every exchange against the silo's own OpenAPI description.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use serde_json::Value;
use trilease_wire::Slot;
use ureq::Agent;
use ureq::http::Request;

use crate::harness::{Cluster, PATIENCE, wait_for};

pub struct Api {
    agent: Agent,
    ports: [u16; 3],
    pub administrator: String,
    description: Value,
    /// The operations that have succeeded.
    used: RefCell<BTreeSet<String>>,
}

/// The API through one silo, under one token.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    api: &'a Api,
    slot: Slot,
    token: &'a str,
}

impl Api {
    pub fn of(cluster: &Cluster) -> Self {
        let token = std::fs::read_to_string(cluster.dir(Slot::ALL[0]).join("secrets/admin.token"));
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let mut api = Self {
            agent: config.timeout_global(Some(PATIENCE)).build().into(),
            ports: Slot::ALL.map(|slot| cluster.port(slot) + 10),
            administrator: token.unwrap().trim().to_owned(),
            description: Value::Null,
            used: RefCell::new(["GET /v1/openapi.json".into()].into()),
        };
        api.description = api.admin(Slot::ALL[0]).exchange("GET /v1/openapi.json", b"").2;
        api
    }

    pub fn admin(&self, slot: Slot) -> Caller<'_> {
        self.caller(slot, &self.administrator)
    }

    pub fn caller<'a>(&'a self, slot: Slot, token: &'a str) -> Caller<'a> {
        Caller { api: self, slot, token }
    }

    /// Every operation, as `METHOD /path/{id}`.
    pub fn operations(&self) -> BTreeSet<String> {
        let paths = self.description["paths"].as_object().unwrap().iter();
        let each = paths.flat_map(|(path, methods)| {
            let methods = methods.as_object().unwrap().keys();
            methods.map(move |method| format!("{} {path}", method.to_uppercase()))
        });
        each.collect()
    }

    pub fn used(&self) -> BTreeSet<String> {
        self.used.borrow().clone()
    }

    fn follow<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |to| self.description.pointer(&to[1..]).unwrap())
    }

    fn assert_fits(&self, value: &Value, schema: &Value) {
        let schema = self.follow(schema);
        if let Some(choices) = schema["enum"].as_array() {
            return assert!(choices.contains(value), "{value} is not in {schema}");
        }
        match (value, schema["type"].as_str()) {
            (Value::Object(fields), Some("object")) => {
                for name in schema["required"].as_array().into_iter().flatten() {
                    assert!(fields.contains_key(name.as_str().unwrap()), "{value} lacks {name}");
                }
                for (name, field) in fields {
                    let described = schema["properties"].get(name);
                    self.assert_fits(
                        field,
                        described.unwrap_or_else(|| panic!("{name} is not described")),
                    );
                }
            }
            (Value::Array(items), Some("array")) => {
                items.iter().for_each(|item| self.assert_fits(item, &schema["items"]));
            }
            (Value::String(_), Some("string"))
            | (Value::Number(_), Some("integer"))
            | (Value::Bool(_), Some("boolean")) => {}
            _ => assert_eq!(*value, schema["const"], "it does not fit {schema}"),
        }
    }
}

impl Caller<'_> {
    /// Status, content type and body. It tries again while the cluster is unavailable.
    fn exchange(&self, request: &str, body: &[u8]) -> (u16, String, Value) {
        let (method, target) = request.split_once(' ').unwrap();
        let url = format!("http://127.0.0.1:{}{target}", self.api.ports[self.slot.index()]);
        wait_for(request, || {
            let mut request = Request::builder().method(method).uri(&url);
            if !self.token.is_empty() {
                request = request.header("authorization", format!("Bearer {}", self.token));
            }
            let mut response = self.api.agent.run(request.body(body).unwrap()).ok()?;
            let (status, mut text) = (response.status().as_u16(), String::new());
            let endless = response.body().mime_type() == Some("text/event-stream");
            let mut body = BufReader::new(response.body_mut().as_reader());
            // Of an event stream, the first frame.
            while body.read_line(&mut text).ok()? > 0 && !(endless && text.ends_with("\n\n")) {}
            drop(body);
            assert_eq!(status == 401, response.headers().contains_key("www-authenticate"));
            let kind = response.headers()["content-type"].to_str().unwrap().to_owned();
            let body = if endless || kind.ends_with("jsonl") {
                text.into()
            } else {
                serde_json::from_str(&text).unwrap()
            };
            (status < 503).then_some((status, kind, body))
        })
    }

    /// A request that must succeed as described. `body` is null if it has none.
    #[track_caller]
    pub fn send(&self, request: &str, body: &Value) -> (u16, Value) {
        let bytes = if body.is_null() { String::new() } else { body.to_string() };
        let (status, kind, reply) = self.exchange(request, bytes.as_bytes());
        assert!(status < 300, "{request}: {reply}");
        let asked: Vec<_> = request.split('?').next().unwrap().split('/').collect();
        let fits = |name: &String| {
            name.split('/').count() == asked.len()
                && name.split('/').zip(&asked).all(|(part, asked)| part == *asked || part == "{id}")
        };
        let name = self.api.operations().into_iter().find(fits).expect("it is not described");
        let (method, path) = name.split_once(' ').unwrap();
        let operation = &self.api.description["paths"][path][method.to_lowercase()];
        self.api
            .assert_fits(body, &operation["requestBody"]["content"]["application/json"]["schema"]);
        self.api.assert_fits(
            &reply,
            &operation["responses"][status.to_string()]["content"][kind]["schema"],
        );
        self.api.used.borrow_mut().insert(name);
        (status, reply)
    }

    #[track_caller]
    pub fn ask(&self, request: &str) -> Value {
        self.send(request, &Value::Null).1
    }

    /// A request that must fail with a problem. Gives its status and code.
    #[track_caller]
    pub fn refused(&self, request: &str, body: impl ToString) -> String {
        let (status, kind, problem) = self.exchange(request, body.to_string().as_bytes());
        assert_eq!(
            (&*kind, &problem["status"]),
            ("application/problem+json", &status.into()),
            "{request}"
        );
        self.api.assert_fits(&problem, &self.api.description["components"]["schemas"]["Problem"]);
        format!("{status} {}", problem["code"].as_str().unwrap())
    }
}
