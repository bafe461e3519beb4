//! The C header: typed functions round those of `dwell.h`.

use std::fmt::{Result, Write};

use dwell_shared::manifest::{Field, Kind, Method};

use super::c_types::{self, declare, identifier, write_comment};
use super::catalog::{Catalog, Contents, Layout, Service};

const HEAD: &str = r#"// Written by `cargo dwell header`. Write it again whenever a service's methods or types change.
//
// `Service_method` is `dwell_call`. `submit_`, `wait_`, `next_` and `map_` before that name give `dwell_submit`, `dwell_wait`,
// `dwell_next` and `dwell_map`. A method's `error` is written when the status is DWELL_ERROR_HANDLER.
#pragma once

#include <assert.h>
#include <dwell.h>
#include <string.h>

#pragma GCC diagnostic push
#ifndef __clang__
// The results of a batch have no padding, whatever alignment their values ask for.
#pragma GCC diagnostic ignored "-Wpacked-not-aligned"
#endif
"#;

pub fn write(out: &mut String, catalog: &Catalog) -> Result {
    out.push_str(HEAD);
    c_types::write_all(out, catalog)?;
    for service in &catalog.services {
        write_start(out, service)?;
        if let Some((event, size)) = service.listing.event() {
            let event = output(catalog, service.layout(event), "event");
            let parameters = format!("DwellReceiver *receiver, uint64_t timeout_us, {event}, uint64_t *sequence");
            let body = format!("    return dwell_receive(receiver, timeout_us, event, {size}, sequence);\n");
            write_function(out, "", &format!("receive_{}", service.listing.name), &[parameters], &body)?;
        }
        service.methods.iter().try_for_each(|method| Wrappers { catalog, service, method }.write(out))?;
    }
    writeln!(out, "\n#pragma GCC diagnostic pop")
}

fn write_function(out: &mut String, doc: &str, name: &str, parameters: &[String], body: &str) -> Result {
    writeln!(out)?;
    write_comment(out, "", doc)?;
    writeln!(out, "static inline DwellStatus {name}({}) {{\n{body}}}", parameters.join(", "))
}

fn write_start(out: &mut String, service: &Service) -> Result {
    let name = &service.listing.name;
    let rest = "const DwellSetting *settings, size_t count, DwellService **service";
    let body = |call: &str| {
        format!(
            r#"    DwellService *started;
    DwellStatus status = {call}, settings, count, &started);
    if (status != DWELL_OK) return status;
    status = dwell_expect(started, UINT64_C({}));
    if (status == DWELL_OK) *service = started;
    else (void)dwell_stop(started);
    return status;
"#,
            service.listing.fingerprint()
        )
    };
    let doc = format!(
        "{}\n\nThis is `dwell_start`. It refuses a library whose methods or types differ from these.",
        service.doc
    );
    let parameters = ["DwellDevice *device, const char *library", rest].map(String::from);
    let start = body(&format!(r#"dwell_start(device, library, "{name}""#));
    write_function(out, doc.trim_start(), &format!("start_{name}"), &parameters, &start)?;

    let doc = "This is `dwell_attach`. It refuses a service whose methods or types differ from these.";
    let parameters = ["const char *socket", rest].map(String::from);
    write_function(out, doc, &format!("attach_{name}"), &parameters, &body("dwell_attach(socket"))
}

fn is_array(layout: &Layout) -> bool {
    matches!(layout.contents, Contents::Array { .. } | Contents::Bytes) && layout.size > 0
}

/// The parameter through which one value is written, or read if `const` is put before it.
fn output(catalog: &Catalog, layout: &Layout, name: &str) -> String {
    declare(catalog, layout, &if is_array(layout) { name.into() } else { format!("*{name}") })
}

/// The functions of one method.
struct Wrappers<'a> {
    catalog: &'a Catalog,
    service: &'a Service,
    method: &'a Method,
}

/// A function's parameters, and the lines that make a `DwellArgument` of each.
#[derive(Default)]
struct Inputs {
    parameters: Vec<String>,
    preparation: String,
    arguments: Vec<String>,
}

impl Inputs {
    /// The lines up to the call, and the call's arguments from the service to the count.
    fn finish(self, method: &Method) -> (Vec<String>, String, String) {
        let count = self.arguments.len();
        let list = format!("    const DwellArgument dwell_arguments[] = {{{}}};\n", self.arguments.join(", "));
        let (list, name) = if count == 0 { (String::new(), "NULL") } else { (list, "dwell_arguments") };
        let parameters = ["DwellService *service".into()].into_iter().chain(self.parameters).collect();
        (parameters, self.preparation + &list, format!(r#"service, "{}", {name}, {count}"#, method.name))
    }
}

impl Wrappers<'_> {
    fn write(&self, out: &mut String) -> Result {
        let name = format!("{}_{}", self.service.listing.name, self.method.name);
        let (inputs, preparation, passed) = self.inputs().finish(self.method);

        let (outputs, body) = self.taking_reply(&format!("dwell_call({passed}"));
        let doc = self.service.doc_of(self.method);
        write_function(out, doc, &name, &[&inputs[..], &outputs].concat(), &format!("{preparation}{body}"))?;

        // Each method's ticket has a type of its own, so that the compiler refuses another method's `wait_`.
        writeln!(out, "\ntypedef struct {{ DwellTicket *handle; }} ticket_of_{name};")?;
        let rest = [format!("uint64_t timeout_us, uint64_t expire_after_us, ticket_of_{name} *ticket")];
        let body = format!(
            "{preparation}    return dwell_submit({passed}, timeout_us, expire_after_us, ticket ? &ticket->handle : NULL);\n"
        );
        write_function(out, "", &format!("submit_{name}"), &[&inputs[..], &rest].concat(), &body)?;

        let (outputs, body) = self.taking_reply("dwell_wait(ticket.handle, timeout_us");
        let first = [format!("ticket_of_{name} ticket, uint64_t timeout_us")];
        write_function(out, "", &format!("wait_{name}"), &[&first[..], &outputs].concat(), &body)?;

        if let Some(&Field { ty, size, .. }) = self.method.arguments.iter().find(|field| field.kind == Kind::Stream) {
            let rest = [format!("{}, bool *has_item", output(self.catalog, self.service.layout(ty), "item"))];
            let body = format!("    return dwell_next(ticket.handle, timeout_us, item, {size}, has_item);\n");
            write_function(out, "", &format!("next_{name}"), &[&first[..], &rest].concat(), &body)?;
        }

        let is_mappable =
            self.method.arguments.iter().chain([&self.method.reply]).all(|field| field.kind == Kind::Value);
        if is_mappable { self.write_map(out, &name) } else { Ok(()) }
    }

    fn inputs(&self) -> Inputs {
        let mut inputs = Inputs::default();
        for field @ &Field { kind, size, ty, .. } in self.method.arguments {
            let name = identifier(field.name);
            let layout = || self.service.layout(ty);
            let (parameter, argument) = match kind {
                Kind::Stream => (None, "{NULL, 0, NULL}".into()),
                Kind::Value if size == 0 => (None, "{NULL, 0, NULL}".into()),
                Kind::Value if matches!(layout().contents, Contents::Number { .. }) => {
                    (Some(declare(self.catalog, layout(), &name)), format!("{{&{name}, {size}, NULL}}"))
                }
                Kind::Value => (
                    Some(format!("const {}", output(self.catalog, layout(), &name))),
                    format!("{{{name}, {size}, NULL}}"),
                ),
                Kind::Slice => (
                    Some(format!("const {}, size_t {name}_len", declare(self.catalog, layout(), &format!("*{name}")))),
                    format!("{{{name}, {name}_len * {size}, NULL}}"),
                ),
                Kind::Callback => {
                    let [question, answer] = self.service.sides(field).map(|side| self.service.layout(side));
                    let cast = "(int64_t (*)(void *, const void *, void *))(void (*)(void))";
                    let fields = format!("{cast}{name}, {name}_data, {}, {}", question.size, answer.size);
                    inputs.preparation += &format!("    const DwellCallback dwell_{name}_callback = {{{fields}}};\n");
                    let question = output(self.catalog, question, "question");
                    let answer = output(self.catalog, answer, "answer");
                    let parameter =
                        format!("int64_t (*{name})(void *data, const {question}, {answer}), void *{name}_data");
                    (Some(parameter), format!("{{&dwell_{name}_callback, sizeof(DwellCallback), NULL}}"))
                }
                _ => (Some(format!("DwellBuffer *{name} /* of {ty} */")), format!("{{NULL, 0, {name}}}")),
            };
            inputs.parameters.extend(parameter);
            inputs.arguments.push(argument);
        }
        inputs
    }

    /// The parameters for the reply, and the lines that finish `call` with them.
    fn taking_reply(&self, call: &str) -> (Vec<String>, String) {
        if self.method.reply.kind == Kind::Keep {
            return (vec!["DwellBuffer **reply".into()], format!("    return {call}, reply, sizeof *reply);\n"));
        }
        let value = self.service.layout(self.service.value_of(self.method));
        let Some(error) = self.method.error else {
            return match value.size {
                0 => (Vec::new(), format!("    return {call}, NULL, 0);\n")),
                size => (vec![output(self.catalog, value, "reply")], format!("    return {call}, reply, {size});\n")),
            };
        };
        let sides = [("reply", "DWELL_OK", value), ("error", "DWELL_ERROR_HANDLER", self.service.layout(error.ty))];
        let sides = sides.iter().filter(|(.., layout)| layout.size > 0);
        let room = value.size.max(error.size).max(1);
        let mut body =
            format!("    uint8_t dwell_room[{room}];\n    DwellStatus dwell_status = {call}, dwell_room, {room});\n");
        body.extend(sides.clone().map(|(name, status, Layout { size, .. })| {
            format!("    if (dwell_status == {status} && {name}) memcpy({name}, dwell_room, {size});\n")
        }));
        (
            sides.map(|(name, _, layout)| output(self.catalog, layout, name)).collect(),
            body + "    return dwell_status;\n",
        )
    }

    fn write_map(&self, out: &mut String, name: &str) -> Result {
        let mut inputs = Inputs::default();
        for &Field { name, size, ty, .. } in self.method.arguments {
            let name = identifier(name);
            inputs
                .parameters
                .push(format!("const {}", declare(self.catalog, self.service.layout(ty), &format!("*{name}"))));
            inputs.arguments.push(format!("{{{name}, items * {size}, NULL}}"));
        }
        let (mut parameters, preparation, passed) = inputs.finish(self.method);
        parameters.push("size_t items, uint64_t timeout_us".into());
        let size = self.method.reply.size;
        let value = self.service.layout(self.service.value_of(self.method));
        if let Some(error) = self.method.error {
            let sides = [("value", value), ("error", self.service.layout(error.ty))].into_iter();
            let sides = sides.filter(|(_, layout)| layout.size > 0);
            let fields = String::from_iter(
                sides.map(|(name, layout)| format!("    {};\n", declare(self.catalog, layout, name))),
            );
            writeln!(out, "\n#pragma pack(push, 1)\ntypedef struct {{\n{fields}    bool failed;")?;
            writeln!(out, "}} result_of_{name};\n#pragma pack(pop)")?;
            parameters.push(format!("result_of_{name} *replies"));
        } else if size > 0 {
            parameters.push(declare(self.catalog, value, "*replies"));
        }
        let replies = if size > 0 { "replies" } else { "NULL" };
        let body =
            format!("{preparation}    return dwell_map({passed}, items, timeout_us, {replies}, items * {size});\n");
        write_function(out, "", &format!("map_{name}"), &parameters, &body)
    }
}
