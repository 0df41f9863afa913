"""LangChain's messages, from a chat model or from LangGraph."""
