// Streams a chat with the `openai` package, and prints each token on a line. It cancels the stream
// after the token "stop". Usage: node openai_chat.cjs BASE_URL MODEL
const { OpenAI } = require("openai");

async function main(baseURL, model) {
  const client = new OpenAI({ baseURL, apiKey: "unused", maxRetries: 0 });
  const messages = [{ role: "user", content: "Hello" }];
  const stream = await client.chat.completions.create({ model, messages, stream: true });
  for await (const chunk of stream) {
    const token = chunk.choices[0].delta.content;
    console.log(token);
    if (token === "stop") stream.controller.abort();
  }
}

main(...process.argv.slice(2)).catch((error) => console.log(`error ${error.status}`));
// Exit only when told to, so that a closed connection is the cancel's doing.
process.stdin.resume();
