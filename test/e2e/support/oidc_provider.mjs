// An OpenID provider that issues JWT access tokens to one client. Each line on standard input names
// an algorithm. The provider then signs with a new key of that kind, keeps only the key before it,
// and prints its URL.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const library = `${process.env.NODE_PATH}/oidc-provider/lib/index.js`;
const { default: Provider } = await import(pathToFileURL(library));

let handler, keys = [];
const server = createServer((request, response) => handler(request, response));
await once(server.listen(0, "127.0.0.1"), "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

function rotate(alg) {
  const { privateKey } = alg === "RS256"
    ? generateKeyPairSync("rsa", { modulusLength: 2048 })
    : generateKeyPairSync("ec", { namedCurve: "P-256" });
  keys = [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }, ...keys.slice(0, 1)];
  const resource = { scope: "search", audience: "api", accessTokenFormat: "jwt" };
  handler = new Provider(issuer, {
    jwks: { keys },
    clients: [{
      client_id: "billing", client_secret: "secret", grant_types: ["client_credentials"],
      redirect_uris: [], response_types: [], id_token_signed_response_alg: alg,
    }],
    ttl: { ClientCredentials: 600 },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        defaultResource: () => "urn:api",
        getResourceServerInfo: () => ({ ...resource, jwt: { sign: { alg, kid: keys[0].kid } } }),
      },
    },
  }).callback();
}

console.info = console.warn; // The library's notices must not mix with the answers.
for await (const alg of createInterface({ input: process.stdin })) {
  rotate(alg);
  console.log(issuer);
}
process.exit();
