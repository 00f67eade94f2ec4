"""The viewer and the HTTP API. Both call `service.Service`; `server.serve` runs them."""
